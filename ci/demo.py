"""`make demo`: the whole job on a stand-in base, with no Docker, no GPU and no registry."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.standins.bases import PLATFORM, StandIns
from vllm_images.progress import StderrReporter

FOLDER = Path("dist/demo")
TAG = "vllm-images:mi355x-demo"


def main() -> None:
    StderrReporter().say(
        "The base here is a STAND-IN: vLLM 0.24.0's real source with the MiniMax-M3 fix "
        "taken out,\n"
        "on this machine's Python. It has no ROCm, so the image prints its command and "
        "cannot serve.\n"
    )
    shutil.rmtree(FOLDER, ignore_errors=True)
    made = Path(StandIns(FOLDER).day_zero().removeprefix("oci:"))
    base, archive = f"oci:{made.rename(FOLDER / 'standin')}", FOLDER / "mi355x.tar"
    shutil.rmtree(FOLDER / "layers")
    build = ["build", "mi355x", "--builder", "embedded", "--base", base, "--platform", PLATFORM]
    tool(*build, "--tag", TAG, "--output", str(archive))
    with tempfile.TemporaryDirectory() as layout, tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(layout)
        print("\n" + tool("inspect", f"oci:{layout}").partition("\n")[2])
    print(f"The image is {archive} ({archive.stat().st_size / 1e6:.0f} MB). With Docker:")
    print(f"  docker load --input {archive}")
    print(f"  docker run --rm --network none {TAG} --max-model-len 4096")
    print(f"  make image TARGET=mi355x BASE={base}")


def tool(*arguments: str) -> str:
    command = [sys.executable, "-m", "vllm_images", *arguments]
    env = os.environ | {"HF_HUB_OFFLINE": "1"}  # the recipe states all that the demo needs
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False, env=env)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


if __name__ == "__main__":
    main()
