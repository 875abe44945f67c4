"""The README's commands, as written but for a stand-in base and a local registry."""

import os
import re
import sys

from ci.standins import PLATFORM
from tests.fixtures.registry import digest_of_tag
from tests.support.project import NO_ENGINE, REPO, run
from vllm_images import open_project


def test_the_readmes_commands(docker, registry, tmp_path):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (REPO / "README.md").read_text())
    demo, test, image, start, publish, install, init = "".join(blocks).splitlines()
    assert (test, install) == ("make test", "pipx install .")  # this run; see test_a_week.py

    shown = run("sh", "-c", demo, env=NO_ENGINE)
    assert "STAND-IN" in shown.stderr
    assert "+class MiniMaxM3Model(nn.Module, EagleModelMixin):" in shown.stdout
    assert "vllm serve MiniMaxAI/MiniMax-M3-MXFP8" in shown.stdout
    docker("load", "--input", "dist/demo/mi355x.tar")
    baked = open_project(REPO).plan("mi355x").command
    assert docker.started("vllm-images:mi355x-demo")["argv"] == baked

    env = {"BASE": "oci:dist/demo/standin", "PLATFORM": PLATFORM}
    assert docker.started(run("sh", "-c", image, env=env).stdout.split()[-1])["argv"] == baked
    if not os.path.exists("/dev/kfd"):
        assert "the device /dev/kfd" in run("sh", "-c", start, code=2).stderr
    run("sh", "-c", publish.replace("ghcr.io", registry), env=env | NO_ENGINE)
    assert digest_of_tag(f"{registry}/you/vllm-images:mi355x")

    (tmp_path / "checkout").mkdir()
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    run("sh", "-c", init, cwd=tmp_path / "checkout", env={"PATH": path})
    assert open_project(tmp_path / "my-images").plan("qwen3-8b").command[-1] == "8192"
