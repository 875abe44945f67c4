"""The locator's answer from files alone, against the real interpreter's."""

import json
import os
import sys
import venv

import pytest

from tests.support.project import run, write_files
from vllm_images.runtime.locating.filesystem import Disk
from vllm_images.runtime.locating.survey import LocateError, survey
from vllm_images.runtime.patching.writing import write_all

SITE = f"lib/python3.{sys.version_info.minor}/site-packages"


@pytest.fixture
def two_venvs(tmp_path):
    for name in ("first", "second"):
        venv.create(tmp_path / name, symlinks=True)
        write_files(tmp_path / name / SITE, {"vllm/__init__.py": "raise RuntimeError('no driver')"})
    return {"PATH": f"{tmp_path}/first/bin:{tmp_path}/second/bin", "HOME": str(tmp_path)}


@pytest.mark.parametrize(
    "script",
    [
        "#!{python}\n",
        "#!{python} -E\n",
        '#!/bin/bash\nexport A=1\nexec {python} -m vllm "$@"\n',
        "#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n",
        '#!/bin/sh\n\'\'\'exec\' "$(dirname -- "$(realpath -- "$0")")"/\'python3\' "$0" "$@"\n',
    ],
)
def test_the_vllm_commands_own_python_decides(tmp_path, two_venvs, script):
    write_files(
        tmp_path, {"second/bin/vllm": script.format(python=tmp_path / "second/bin/python3")}
    )
    site = survey(Disk(), two_venvs, ["vllm"])
    assert site.roots["vllm"] == f"{tmp_path}/second/{SITE}/vllm"
    assert f"{tmp_path}/first/{SITE}/vllm" in site.warnings[0]


def test_an_opaque_wrapper_with_two_copies_is_refused(tmp_path, two_venvs):
    write_files(tmp_path, {"second/bin/vllm": "#!/bin/bash\nexec $SOMEWHERE\n"})
    with pytest.raises(LocateError, match="cannot tell which Python"):
        survey(Disk(), two_venvs, ["vllm"])
    alone = two_venvs | {"PATH": f"{tmp_path}/second/bin"}
    assert "which Python it runs" in survey(Disk(), alone, ["vllm"]).warnings[0]


def test_pythonpath_and_pth_files_rank_as_in_python(tmp_path, two_venvs):
    files = {
        f"{where}/{name}/__init__.py": "" for where in ("early", "late") for name in ("a", "vllm")
    }
    write_files(
        tmp_path,
        files
        | {
            "late/b/__init__.py": "",
            "early/b/x.py": "",
            f"first/{SITE}/x.pth": f"{tmp_path}/late\n",
        },
    )
    env = two_venvs | {"PYTHONPATH": f"{tmp_path}/early"}
    ask = "import importlib.util as u, json; names = ('a', 'b', 'vllm')\n"
    ask += "print(json.dumps({n: u.find_spec(n).submodule_search_locations[0] for n in names}))"
    truth = json.loads(run(tmp_path / "first/bin/python3", "-c", ask, env=env).stdout)
    assert truth.items() <= survey(Disk(), env, truth).roots.items()


def test_a_write_that_fails_changes_no_byte(tmp_path):
    write_files(tmp_path, {"a.py": "old", "gone.py": "old", "file": ""})
    with pytest.raises(OSError):
        write_all(
            {
                f"{tmp_path}/a.py": b"new",
                f"{tmp_path}/gone.py": None,
                f"{tmp_path}/file/b.py": b"new",
            }
        )
    assert sorted(os.listdir(tmp_path)) == ["a.py", "file", "gone.py"]
    assert (tmp_path / "a.py").read_text() == "old"
