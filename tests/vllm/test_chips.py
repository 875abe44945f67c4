"""Both judges against real vLLM posing as three chips."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.standins import environments, wheels
from tests.standins.official import Official
from tests.vllm import chips
from vllm_images import open_project
from vllm_images.accelerators import CHIPS

pytestmark = pytest.mark.vllm
VERSIONS = ["0.27.1", "latest"]
COUNT = int(os.environ.get("VLLM_IMAGES_SET_UPS", 120))
IN_CONTAINERS = int(os.environ.get("VLLM_IMAGES_CONTAINERS", 12))
# The reference makes no worker and runs no layer, so it does not come to these rules.
OF_THE_WORKER = re.compile(
    "flex_attn_kv_block_size must be a power of 2|Sparse attention indexer ROCm path"
)


def runnable(docker, folder, kind, version):
    shims = {"shims.py": Path(__file__).with_name("shims.py").read_text()}
    shims["shims.pth"] = "import shims\n"
    image = Official(folder / "base", kind, version, runs=True)
    base = docker.load(environments.official_base(image, shims))
    shutil.rmtree(folder / "base")
    return base


def refusal(stages):
    return next((detail for ok, detail in stages.values() if ok is False), "")


def with_worker_rules(truths, refusals):
    pairs = zip(truths, refusals, strict=True)
    return [bool(truth or OF_THE_WORKER.search(said)) for truth, said in pairs]


def compare(project, version, cases, truths, found):
    """Hold both judges to the goals, and print their figures."""
    by_start = [refusal(each["stages"]) for each in found]
    truths = with_worker_rules(truths, by_start)
    refused = [number for number, truth in enumerate(truths) if truth]
    shares = {}
    on_base, on_wheel = zip(*chips.errors_on_official(project, version, cases), strict=True)
    for kind in ("rocm", "cuda"):
        own = [number for number in refused if CHIPS[cases[number].chip].kind == kind]
        caught = [sum(bool(each[number]) for number in own) for each in (on_base, on_wheel)]
        print(f"\n{kind}: of {len(own)} refused, caught on the stand-in and the wheel: {caught}")
        assert caught[0] >= caught[1] - 2
    for judge, said in (("dry start", by_start), ("check", on_base)):
        assert [(cases[n], each) for n, each in enumerate(said) if each and not truths[n]] == []
        shares[judge] = sum(bool(said[number]) for number in refused) / len(refused)
    made = [
        each["stages"]["model"][0] is True
        for case, each, truth in zip(cases, found, truths, strict=True)
        if not truth and "quantization_config" in chips.CONFIGS[case.model]
    ]
    print(f"\n{version}: {len(refused)} of {len(cases)} refused; caught: {shares}; ", end="")
    print(f"{sum(made)} of {len(made)} sound quantised models made")
    assert len(cases) / 3 < len(refused) < len(cases) * 2 / 3
    assert shares["dry start"] >= 0.95 and shares["check"] >= 2 / 3
    assert sum(made) >= 0.9 * len(made)


def test_the_recorded_verdicts(project, tmp_path):
    found = chips.judged_dry(tmp_path, "0.36.0", chips.RECORDED)
    compare(project, "0.36.0", chips.RECORDED, [each.refused_at for each in chips.RECORDED], found)


@pytest.mark.parametrize("version", VERSIONS)
def test_seeded_set_ups(project, tmp_path, version):
    cases = chips.seeded(1, COUNT)
    found = chips.judged_dry(tmp_path, version, cases, reference=True)
    compare(project, version, cases, [each["reference"] for each in found], found)


@pytest.mark.parametrize("version", VERSIONS)
def test_verify_gives_the_same_verdicts_in_a_container(docker, project, tmp_path, version):
    cases = chips.seeded(2, IN_CONTAINERS)
    truths = [each["reference"] for each in chips.judged_dry(tmp_path / "a", version, cases, True)]
    base = runnable(docker, tmp_path, "cuda", version)
    cases = [
        each._replace(env=each.env | {"STANDS_IN_FOR": CHIPS[each.chip].kind}) for each in cases
    ]
    profiles = chips.write_recipe(project, cases, base)
    tags = project.build("--builder", "docker", "--skip-serve-check")["tags"]
    try:
        with ThreadPoolExecutor(2) as pool:
            verify = open_project(project.root).verify
            found = list(pool.map(lambda name: verify("t", profile=name), profiles))
    finally:
        docker("rmi", "--force", *tags, base)
    print(*zip(cases, found, strict=True), sep="\n")
    said = ["\n".join(check.detail for check in each.checks if not check.ok) for each in found]
    truths = with_worker_rules(truths, said)
    assert [not each.ok for each in found] == truths
    assert [each.not_tried for each in found if each.ok and each.not_tried] == []
    assert 0 < sum(truths) < len(cases)


@pytest.mark.parametrize("version", ["latest"])
def test_the_dry_start_gates_a_build_on_the_rocm_image(docker, project, tmp_path, version):
    base, env = runnable(docker, tmp_path, "rocm", version), {"STANDS_IN_FOR": "rocm"}

    def build(backend, **options):
        case = chips.Case("mi300x", "ds", {"tensor-parallel-size": 8, "moe-backend": backend}, env)
        chips.write_recipe(project, [case], base)
        return project.cli("build", "t", "--verify", **options).stderr

    try:
        said = build("flashinfer_trtllm", code=1)
        assert "FAIL model: " in said and docker.tags(project.name) == []
        said = build("triton")
        assert "ok   cache: " in said
        assert "t" in docker.tags(project.name)
    finally:
        docker("rmi", "--force", base, *(f"{project.name}:{e}" for e in docker.tags(project.name)))


@pytest.mark.parametrize("version", ["0.23.0", "latest"])
def test_ascends_image_is_judged_as_its_two_wheels_are(project, tmp_path, version):
    image = Official(tmp_path / "base", "ascend", version)
    cases = [each._replace(chip="ascend-a2", env={}) for each in chips.RECORDED[::3]]
    cases += [chips.Case("ascend-a2", "qwen", {"swap-space": 4}, {})]
    own = [str(wheels.source("vllm", image.vllm))], [str(wheels.source("vllm-ascend", version))]
    on_base = chips.errors_of_check(project, cases, base := image.base())
    print(f"\n{image.version}: {sum(map(bool, on_base))} of {len(cases)} refused")
    # Only an image shows which packages there are.
    on_base = [[each for each in errors if each.code != "missing-package"] for errors in on_base]
    assert on_base == chips.errors_of_check(project, cases, base, *own) and on_base[-1]
