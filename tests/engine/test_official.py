"""The main job on stand-ins that follow the official images."""

import json

import pytest
import yaml

from tests.standins.bases import PLATFORM
from tests.standins.official import Official
from tests.support.project import run, write_files
from tests.vllm.target_configs import OF_TARGET
from vllm_images.accelerators import ACCELERATORS

LATEST = pytest.param("latest", marks=pytest.mark.vllm)


@pytest.mark.parametrize("version", ["0.36.0", LATEST])
def test_make_builds_on_the_rocm_image_and_refuses_a_wrong_back_end(
    docker, project, tmp_path, version
):
    base, name = Official(tmp_path / "bases", "rocm", version).base(), project.name
    for builder in ("docker", "embedded"):
        given = [f"BASE={base}", f"PLATFORM={PLATFORM}", f"BUILDER={builder}"]
        done = run("make", "image", "TARGET=mi355x-glm", *given, f"TAG={name}:{builder}")
        assert "--moe-backend, --linear-backend. To test that with no GPU, run" in done.stderr
        started = docker.started(f"{name}:{builder}")
        assert started["argv"][:3] == ["vllm", "serve", "zai-org/GLM-5.2-FP8"]
        assert started["env"]["ROCM_PATH"].endswith("_rocm_sdk_devel")
    write_files(project.root, {"glm/config.json": json.dumps(OF_TARGET["mi355x-glm"][0])})
    serve = {"model": "glm", "args": {"attention-backend": "aiter"}}
    recipe = {"extends": "builtin:mi355x-glm", "base": base, "platform": PLATFORM, "serve": serve}
    project.write("recipes/t.yaml", yaml.safe_dump(recipe))
    for builder in ("docker", "embedded"):
        said = project.cli("build", "t", "--builder", builder, code=1).stderr
        assert "Unknown attention backend" in said and "t" not in docker.tags(name)


@pytest.mark.vllm
@pytest.mark.parametrize("kind", ["rocm", "cuda", "ascend"])
@pytest.mark.parametrize("version", ["latest"])
def test_the_examples_lie_where_an_imported_recipe_looks(tmp_path, kind, version):
    image = Official(tmp_path, kind, version).image
    cloned = "/vllm-workspace/vllm" in " ".join(image.commands) and "/vllm-workspace/vllm/examples"
    assert ACCELERATORS[kind.replace("ascend", "npu")].examples == (image.examples or cloned)
