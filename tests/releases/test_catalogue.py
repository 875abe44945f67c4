"""The shipped recipes against real releases, read from the package index."""

import json
import re

import pytest

from tests.standins import wheels
from tests.support.project import REPO, cli, open_workspace
from vllm_images import open_project
from vllm_images.patchwork.base import open_packages
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.tree import Overlay
from vllm_images.sources.directory import Directory

NEAREST = {
    "0.24.0": ["mi355x", "mi300x", "mi325x"],
    "0.27.1": ["mi355x-stable", "mi300x-stable", "mi325x-stable", "spark-nemotron"],
    "0.30.0": ["spark"],
    "0.35.0": ["spark-stable"],
    "0.19.0": ["spark-yue2"],
    "0.32.0": ["cpu"],
    "0.18.0": ["ascend"],
    "0.23.0": ["ascend-stable", "ascend-qwen"],
    "0.36.0": ["mi300x-gpt-oss", "mi300x-qwen", "mi355x-deepseek", "mi355x-glm"],
}


def check(*arguments, code=0):
    return json.loads(cli("check", *arguments, "--json", code=code).stdout)["results"]


def states(result):
    return [patch["state"] for patch in result["patches"]]


def settings(result):
    """Return the problems, but for those which say that there is no hub to ask about a model."""
    found = ((each["severity"], each["subject"]) for each in result["problems"])
    return [each for each in found if each[0] != "unchecked" or not each[1].endswith(".model")]


def test_every_target_has_a_nearest_release():
    assert sorted(name for each in NEAREST.values() for name in each) == list(
        open_project(REPO).targets
    )


@pytest.mark.parametrize("version", NEAREST)
@pytest.mark.one_in(2)
@pytest.mark.slow
def test_every_recipe_passes_against_the_release_nearest_its_base(version):
    companion = ["--with", f"vllm-ascend=={version}"] if "ascend" in NEAREST[version][0] else []
    for result in check(*NEAREST[version], "--against", f"vllm=={version}", *companion):
        assert result["ok"]
        assert ("unchecked" in states(result)) == (result["target"] == "spark-yue2")
        unknown = ["serve.source"] if companion else []
        assert settings(result) == [("unchecked", subject) for subject in unknown]


def patches_of(project, target):
    """Write a target with these patches and no server, whose settings would be slow to judge."""
    project.recipe(
        serve=None, command=["true"], patches=open_project(REPO).plan(target).recipe.values.patches
    )


def test_eagle3_inner_model_by_release(project):
    patches_of(project, "spark")
    results = project.json("check", "--against", "vllm>=0.23,<=0.35.0", code=1)["results"]
    assert len(results) == 15
    for result in results:
        minor = int(result["against"].split(".")[1])
        assert states(result) == [
            "blocked" if minor <= 24 else "needed" if minor <= 30 else "present"
        ]


def test_the_two_halves_of_the_minimax_m2_fix_land_apart(project):
    releases = [
        word
        for each in ("0.19.0", "0.19.1", "0.20.2", "0.23.0")
        for word in ("--against", f"vllm=={each}")
    ]
    patches_of(project, "ascend")
    results = project.json("check", *releases, "--with", "vllm-ascend==0.18.0")["results"]
    found = [states(each)[:2] for each in results]
    assert found == [
        ["needed", "needed"],
        ["present", "needed"],
        ["present", "present"],
        ["present", "present"],
    ]


def test_minimax_m2_npu_is_blocked_without_the_dequantiser_and_unchecked_without_ascend(project):
    patches_of(project, "ascend-stable")
    alone = ["check", "--against", "vllm==0.35.0"]
    (result,) = project.json(*alone, "--with", "vllm-ascend==0.35.0rc1", code=1)["results"]
    assert states(result) == ["blocked"]
    assert states(project.json(*alone)["results"][0]) == ["unchecked"]


@pytest.mark.parametrize("missing", [[1], [2], [3], [4], [5], [6], [3, 4], [1, 2, 3, 4, 5]])
def test_a_minimax_m3_file_with_only_some_edits_is_drifted(missing):
    source = Directory(wheels.source("vllm", "0.24.0"))
    partial = wheels.without_m3_fix(source.read(wheels.M3_MODEL).decode(), missing)
    (patch,) = open_project(REPO).plan("mi355x").patches
    assert judge(patch, Overlay(source, {wheels.M3_MODEL: partial.encode()})).state == "drifted"


@pytest.mark.parametrize(
    ("releases", "count"),
    [
        (["vllm==0.11.0", "vllm==0.13.0", "vllm==0.27.1"], 3),
        pytest.param(["vllm>=0.11.0,<=0.35.0"], 37, marks=pytest.mark.vllm),
    ],
)
def test_the_reader_works_on_every_release_from_0_11(project, releases, count):
    ngram = {"method": "ngram", "num_speculative_tokens": 3}
    good = {
        "dtype": "float32",
        "enforce-eager": False,
        "tool-call-parser": "hermes",
        "port": 1,
        "reasoning-parser": "qwen3",
    }
    bad = {
        "dtype": "float33",
        "enforce-eagre": True,
        "tool-call-parser": "hermez",
        "reasoning-parser": "qwen33",
    }
    project.recipe(
        "good",
        serve={"model": "m", "args": good, "speculative": ngram},
        env={"VLLM_HOST_IP": "x"},
    )
    project.recipe(
        "bad",
        serve={
            "model": "m",
            "args": bad,
            "speculative": {"method": "eagle3x", "num_speculative_token": 3},
        },
        env={"VLLM_HOST_IPP": "x"},
    )
    against = [word for each in releases for word in ("--against", each)]
    results = project.json("check", *against, code=1)["results"]
    assert len(results) == 2 * count
    for result in results:
        # Before 0.16.0, vLLM ignores a speculative key that it does not know.
        key = "warning" if result["against"] < "vllm==0.16" else "error"
        expected = [] if result["target"] == "good" else [*["error"] * 5, key, "warning"]
        assert sorted(each[0] for each in settings(result)) == sorted(expected), result


def test_a_rule_that_an_unread_platform_plugin_lifts_is_no_error():
    def about_the_method(*companion):
        (result,) = check("ascend-stable", "--against", "vllm==0.18.0", *companion)
        return [each[0] for each in settings(result) if each[1] == "--speculative-config.method"]

    assert about_the_method() == ["unchecked"]
    assert about_the_method("--with", "vllm-ascend==0.18.0") == ["warning"]


# A built-in server may need a flag, a parser, a method or a class that an older release lacks.
LACKED = re.compile(
    r"no such (flag|key)|no parser named|is not a choice|EAGLE3 interface.*lacks it"
    r"|Eagle3 is only supported for"
    r"|provided but without speculative model"  # as the release has no `subfolder`
)
# Their models are newer than most releases, so they are tried only on the newest.
RECENT = (*NEAREST["0.36.0"], "spark-nemotron", "ascend-qwen")
ONLY_IN_THE_FIRST = ("--async-scheduling", "--hf-overrides.text_config")


@pytest.mark.vllm
@pytest.mark.parametrize("releases", [">=0.11.0", "==latest"])
def test_the_built_in_servers_are_followed_and_refused_only_for_what_a_release_lacks(releases):
    project = open_project(REPO)
    targets = [each for each in project.targets if releases == "==latest" or each not in RECENT]
    for result in project.check(*targets, against=[f"vllm{releases}"]).results:
        assert not any("cannot analyse" in each.message for each in result.problems)
        # spark-nemotron is on the release that its source names, and this flag has gone since.
        for each in (each for each in result.errors if each.subject != "--mamba-cache-mode"):
            is_first = result.source.label == "vllm==0.11.0" and each.subject in ONLY_IN_THE_FIRST
            assert releases != "==latest" and (is_first or LACKED.search(each.message)), each


def test_one_cause_takes_one_line_and_failures_come_first(project):
    for target in ("ascend", "mi355x", "mi355x-stable"):
        project.write(f"recipes/{target}.yaml", f"extends: builtin:{target}\n")
    project.recipe("wrong", serve={"model": "m", "args": {"enforce-eagre": True}})
    against = ["--against", wheels.source("vllm", "0.36.0")]
    said = project.cli("check", *against, code=1).stdout
    table, first, *_ = said.split("\n\n")
    assert table.splitlines()[1].split() == ["wrong", "FAILS"] and ": error: " in first
    assert said.count("HF_HUB_OFFLINE") == said.count("left to `vllm-images verify`") == 1
    assert said.count("--with vllm-ascend") == 1 and "does not read it" not in said
    assert re.search(r"^builtin:shared/ascend:\d+: unchecked", said, re.MULTILINE)


# No release needs these two patches, so the fix is taken out of the first that has it.
IMPORTED = (
    "vllm/model_executor/models/interfaces.py",
    "vllm/logger.py",
    "vllm/platforms/__init__.py",
)
DAY_ZERO, EARLY_NPU = "vllm==0.24.0 before the fix", "vllm==0.17.0 0.17.0rc1 before the fix"


@pytest.mark.parametrize(
    ("patch", "releases"),
    [
        ("eagle3-inner-model", ["vllm==0.29.0", "vllm==0.30.0", "vllm==0.31.0"]),
        (
            "minimax-m2-eagle3",
            ["vllm==0.18.1 0.18.0", "vllm==0.19.0 0.18.0", "vllm==0.19.1 0.18.0"],
        ),
        ("minimax-m2-eagle3-alias", ["vllm==0.19.0", "vllm==0.19.1", "vllm==0.20.0"]),
        ("minimax-m3-amd-eagle3", [DAY_ZERO, DAY_ZERO, "vllm==0.24.0"]),
        ("minimax-m2-npu", [EARLY_NPU, EARLY_NPU, "vllm==0.17.0 0.17.0rc1"]),
    ],
)
@pytest.mark.slow
def test_bump_retires_a_built_in_patch_on_the_first_release_with_its_fix(
    project, standins, patch, releases
):
    """Each base has the files that the patch names, from vLLM and perhaps vllm-ascend."""
    text = (REPO / "recipes/patches" / patch / "patch.yaml").read_text()
    paths = {*re.findall(r"vllm\w*/[\w/]+\.py", text), *IMPORTED}

    def base(release, number):
        vllm, _, ascend = release.removesuffix(" before the fix").partition(" ")
        files = {"vllm/__init__.py": f"# {number}\n".encode()}
        for source in [vllm, *([f"vllm-ascend=={ascend}"] if ascend else [])]:
            tree = open_packages(open_workspace(project.root), source, ["vllm_ascend"])
            files |= {path: tree.read(path) for path in paths if tree.read(path)}
        if ascend:
            files["vllm_ascend/__init__.py"] = b""
        if release == EARLY_NPU:
            del files["vllm_ascend/patch/platform/patch_minimax_m2_config.py"]
        if release == DAY_ZERO:
            files[wheels.M3_MODEL] = wheels.without_m3_fix(files[wheels.M3_MODEL].decode()).encode()
        return standins.base({f"{standins.system.site}/{k}": v.decode() for k, v in files.items()})

    start, last_without, first_with = map(base, releases, range(3))
    project.recipe(base=start, patches=[patch], serve=None, command=["true"])
    for to, outcome, listed in ((last_without, "unchanged", ["t"]), (first_with, "fixed", [])):
        (found,) = project.json("bump", "t", "--to", to)["patches"]
        assert (found["outcome"], found["listed_by"]) == (outcome, listed)
