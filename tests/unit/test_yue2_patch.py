"""yue2-ar-checkpoint, on a small package of the same shape: the real one is on no index."""

import sys

import pytest

from tests.support.project import REPO, run, write_files
from vllm_images import open_project
from vllm_images.runtime.patching.judge import judge
from vllm_images.sources.directory import Directory

YUE2 = {
    "yue2/__init__.py": "",
    "yue2/fast.py": """\
import os
import sys
from pathlib import Path


def derive_ar_checkpoint(model_dir):
    return Path(model_dir) / "derived"


def _worker_main(setup):
    derived = derive_ar_checkpoint(setup["model_dir"])
    print(derived)


def main():
    _worker_main({"model_dir": "model"})
""",
}


def work(folder, checkpoint, patched=True, code=0):
    write_files(folder, YUE2)
    if patched:
        write_files(
            folder,
            judge(open_project(REPO).plan("spark-yue2").patches[0], Directory(folder)).changes,
        )
    env = {"YUE2_AR_CHECKPOINT": checkpoint} if checkpoint else {}
    return run(
        sys.executable,
        "-B",
        "-c",
        "import yue2.fast as f; f.main()",
        cwd=folder,
        env=env,
        code=code,
    )


def test_unset_derives_as_before(tmp_path):
    done = work(tmp_path, None)
    assert (done.stdout, done.stderr) == (
        "model/derived\n",
        "yue2: serving the checkpoint model/derived\n",
    )


def test_set_serves_that_checkpoint_only_once_patched(tmp_path):
    write_files(tmp_path, {"fp4/config.json": "{}", "fp4/model.safetensors": ""})
    assert work(tmp_path, "fp4", patched=False).stdout == "model/derived\n"
    done = work(tmp_path, "fp4")
    assert (done.stdout, done.stderr) == ("fp4\n", "yue2: serving the checkpoint fp4\n")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "is not a directory"),
        (["model.safetensors"], "has no single config.json"),
        (["config.json", "model-00001-of-00002.safetensors"], "has no single model.safetensors"),
    ],
)
def test_a_bad_directory_fails_clearly(tmp_path, files, message):
    write_files(tmp_path / "fp4", dict.fromkeys(files, ""))
    assert f"YUE2_AR_CHECKPOINT: fp4 {message}" in work(tmp_path, "fp4", code=1).stderr
