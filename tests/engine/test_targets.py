"""The shipped targets, built on stand-in bases by both builders and started."""

import json
import os

import pytest

from tests.releases.test_index import wheel_of
from tests.standins import wheels
from tests.standins.bases import PLATFORM, StandIns
from tests.support.parity import build_both
from tests.support.project import REPO, after, cli, run
from tests.unit.test_yue2_patch import YUE2
from vllm_images import open_project

RELEASES = {"spark": "0.30.0", "spark-stable": "0.35.0", "mi355x-stable": "0.36.0", "cpu": "0.30.0"}
SIBLINGS = ("mi300x", "mi325x", "ascend-stable")  # so like another that `make test` leaves them out
# These add only settings to a base, so one stands for all.
RELEASES["mi300x-gpt-oss"] = "0.36.0"
UNPATCHED = ("mi300x-qwen", "mi355x-deepseek", "mi355x-glm", "spark-nemotron", "ascend-qwen")


@pytest.fixture(scope="module")
def ascend_base(tmp_path_factory):
    return StandIns(tmp_path_factory.mktemp("ascend"), prefix="/usr/local/python3.x").ascend()


def make_image(base, code=0):
    tag = f"made-{os.urandom(4).hex()}"
    return tag, run(
        "make",
        "image",
        "TARGET=mi355x",
        f"BASE={base}",
        f"TAG={tag}:1",
        f"PLATFORM={PLATFORM}",
        code=code,
    )


def test_make_image_patches_the_day_zero_base_and_bakes_the_command(docker, day_zero, standins):
    tag, done = make_image(docker.load(day_zero))
    assert "with the docker builder" in done.stderr and "\x1b" not in done.stderr
    source = docker.run(f"{tag}:1", "cat", f"{standins.system.site}/{wheels.M3_MODEL}").stdout
    (patch,) = open_project(REPO).plan("mi355x").patches
    assert [source.count(edit["replace"]) for edit in patch["edits"]] == [1] * 6
    argv = docker.started(f"{tag}:1")["argv"]
    config = after(argv, "--speculative-config")
    assert json.loads(config) == {
        "method": "eagle3",
        "model": "Inferact/MiniMax-M3-EAGLE3",
        "num_speculative_tokens": 3,
    }
    expected = (
        "vllm serve MiniMaxAI/MiniMax-M3-MXFP8 --attention-backend TRITON_ATTN --block-size 128 "
        "--enable-auto-tool-choice --no-enable-prefix-caching --kv-cache-dtype fp8 "
        f"--language-model-only --reasoning-parser minimax_m3 --speculative-config {config} "
        "--tensor-parallel-size 8 --tool-call-parser minimax_m3"
    )
    assert argv == expected.split()
    rechecked = json.loads(cli("check", "mi355x", "--against", f"{tag}:1", "--json").stdout)
    assert rechecked["results"][0]["patches"][0]["detail"] == "applied when this image was built"


def test_on_a_fixed_base_it_says_that_the_patch_can_be_retired(docker, standins):
    _, done = make_image(standins.release("0.24.0"))
    assert (
        "remove the patch from the recipe (https://github.com/vllm-project/vllm/pull/45546)"
        in done.stderr
    )


def test_a_half_patched_base_fails_as_drifted_and_leaves_no_tag(docker, standins):
    tag, done = make_image(standins.day_zero(undo=[3, 4]), code=2)
    assert "minimax-m3-amd-eagle3 has drifted" in done.stderr and "Error 1" in done.stderr
    assert docker.tags(tag) == []


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(each, marks=[pytest.mark.vllm] if each.startswith(SIBLINGS) else [])
        for each in open_project(REPO).targets
        if each not in ("spark-yue2", *UNPATCHED)
    ],
)
def test_each_target_builds_alike_with_both_builders_and_starts(
    docker, project, request, standins, target
):
    if target.startswith("ascend"):
        base = request.getfixturevalue("ascend_base")
    elif target.endswith("x-stable"):
        base = standins.release("0.30.0")
    else:
        base = (
            standins.release(RELEASES[target])
            if target in RELEASES
            else request.getfixturevalue("day_zero")
        )
    project.recipe(extends=f"builtin:{target}", base=base, serve=None)
    image, built = build_both(docker, project)
    started, plan = docker.started(image), open_project(REPO).plan(target)
    assert started["argv"] == plan.command
    assert plan.env.items() <= started["env"].items()
    expected = [
        (each["name"], "present" if "npu" in each["name"] else "needed") for each in plan.patches
    ]
    assert [(each["name"], each["state"]) for each in built["patches"]] == expected
    if target.startswith("ascend"):
        assert (started["env"]["ATB_HOME_PATH"], started["env"]["NPU_IR"]) == ("/kit/atb", "1")
        assert started["env"]["LD_LIBRARY_PATH"].endswith("/usr/local/lib")


def test_spark_yue2_installs_patches_and_runs_its_command(docker, project, standins, pip_layer):
    info = "yue2_infer-0.1.6.dist-info"
    metadata = {
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: yue2-infer\nVersion: 0.1.6\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\nyue2 = yue2.fast:main\n",
        f"{info}/RECORD": "",
    }
    wheel = "yue2_infer-0.1.6-py3-none-any.whl"
    project.write(f"recipes/{wheel}", wheel_of(YUE2 | metadata))
    project.recipe(
        extends="builtin:spark-yue2", base=standins.base(pip_layer), serve=None, install=[wheel]
    )
    image = project.build()["tags"][-1]
    assert "yue2: serving the checkpoint model/derived" in docker.run(image).stderr
    assert docker.settings(image)["Healthcheck"] == {"Test": ["NONE"]}
    assert "yue2 is on PATH" in project.cli("verify", "t").stdout
