"""The README's commands, as written but for a stand-in base and a local registry."""

import os
import re
import sys

import pytest

from tests.fixtures.registry import digest_of_tag
from tests.standins.bases import PLATFORM
from tests.support.project import NO_ENGINE, REPO, run
from tests.support.site import command, speculating, write_site
from vllm_images import open_project

pytestmark = pytest.mark.network
FIRST, SECOND = (
    block.splitlines()
    for block in re.findall(r"(?s)```sh\n(.*?)```", (REPO / "README.md").read_text())
)


def test_the_readme_leads_from_a_models_name_to_a_start(docker, published_base, tmp_path):
    install, *steps, start = FIRST
    assert install == "pipx install ."  # see test_a_week.py
    model = re.search(r"--model (\S+)", "\n".join(steps))[1]
    draft = {"args": speculating(method="mtp", num_speculative_tokens=1)}
    page = {"features": {"spec_decoding": draft}}
    page["commands"] = {"mi300x": command(model, image=published_base)}
    env = {"VLLM_IMAGES_RECIPES": str(write_site(tmp_path / "site", {model: page}))}
    env["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    (checkout := tmp_path / "checkout").mkdir()
    image = run("sh", "-ec", "\n".join(steps), cwd=checkout, env=env).stdout.split()[-1]
    assert docker.started(image)["argv"][2:4] == [model, "--speculative-config"]
    if not os.path.exists("/dev/kfd"):
        assert (
            "/dev/kfd" in run("sh", "-c", start, cwd=tmp_path / "my-images", env=env, code=1).stderr
        )


def test_the_readmes_make_commands(docker, registry):
    demo, test, image, verified, start, publish = SECOND
    assert verified.startswith(f"{image.partition('  ')[0]} VERIFY=1")  # see test_dry_start.py
    assert test == "make test"  # this run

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
