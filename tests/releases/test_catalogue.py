"""The shipped recipes against real releases, read from the package index."""

import json

import pytest

from ci import wheels
from tests.support.project import REPO, cli
from vllm_images import open_project
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.tree import Overlay
from vllm_images.sources.directory import Directory

NEAREST = {
    "0.24.0": ["mi355x", "mi300x", "mi325x"],
    "0.27.1": ["mi355x-stable", "mi300x-stable", "mi325x-stable"],
    "0.30.0": ["spark"],
    "0.35.0": ["spark-stable"],
    "0.19.0": ["spark-yue2"],
    "0.32.0": ["cpu"],
    "0.18.0": ["ascend"],
    "0.23.0": ["ascend-stable"],
}


def check(*arguments, code=0):
    return json.loads(cli("check", *arguments, "--json", code=code).stdout)["results"]


def states(result):
    return [patch["state"] for patch in result["patches"]]


def test_every_target_has_a_nearest_release():
    assert sorted(name for each in NEAREST.values() for name in each) == list(
        open_project(REPO).targets
    )


@pytest.mark.parametrize("version", NEAREST)
def test_every_recipe_passes_against_the_release_nearest_its_base(version):
    companion = ["--with", f"vllm-ascend=={version}"] if "ascend" in NEAREST[version][0] else []
    for result in check(*NEAREST[version], "--against", f"vllm=={version}", *companion):
        assert result["ok"]
        assert ("unchecked" in states(result)) == (result["target"] == "spark-yue2")
        found = [(each["severity"], each["subject"]) for each in result["problems"]]
        unknown = ["--quantization", "serve.source"] if companion else []
        assert found == [("unchecked", subject) for subject in unknown]


def test_eagle3_inner_model_by_release():
    results = check("spark", "--against", "vllm>=0.23,<=0.35.0", code=1)
    assert len(results) == 15
    for result in results:
        minor = int(result["against"].split(".")[1])
        assert states(result) == [
            "blocked" if minor <= 24 else "needed" if minor <= 30 else "present"
        ]


def test_the_two_halves_of_the_minimax_m2_fix_land_apart():
    releases = [
        word
        for each in ("0.19.0", "0.19.1", "0.20.2", "0.23.0")
        for word in ("--against", f"vllm=={each}")
    ]
    results = check("ascend", *releases, "--with", "vllm-ascend==0.18.0", code=1)
    found = [states(each)[:2] for each in results]
    assert found == [
        ["needed", "needed"],
        ["present", "needed"],
        ["present", "present"],
        ["present", "present"],
    ]


def test_minimax_m2_npu_is_blocked_without_the_dequantiser_and_unchecked_without_ascend():
    arguments = ["ascend-stable", "--against", "vllm==0.35.0"]
    assert states(check(*arguments, "--with", "vllm-ascend==0.35.0rc1", code=1)[0]) == ["blocked"]
    assert states(check(*arguments)[0]) == ["unchecked"]


@pytest.mark.parametrize("missing", [[1], [2], [3], [4], [5], [6], [3, 4], [1, 2, 3, 4, 5]])
def test_a_minimax_m3_file_with_only_some_edits_is_drifted(missing):
    source = Directory(wheels.source("vllm", "0.24.0"))
    partial = wheels.without_m3_fix(source.read(wheels.M3_MODEL).decode(), missing)
    (patch,) = open_project(REPO).plan("mi355x").patches
    assert judge(patch, Overlay(source, {wheels.M3_MODEL: partial.encode()})).state == "drifted"


def test_the_reader_works_on_every_release_from_0_11(project):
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
        serve={"model": "m", "args": good, "speculative": {"method": "ngram"}},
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
    results = project.json("check", "--against", "vllm>=0.11.0,<=0.35.0", code=1)["results"]
    assert len(results) == 2 * 37
    for result in results:
        expected = [] if result["target"] == "good" else ["error"] * 6 + ["warning"]
        assert [each["severity"] for each in result["problems"]] == expected, result
