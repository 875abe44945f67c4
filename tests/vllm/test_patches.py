"""Each shipped patch changes what real vLLM does."""

import json

import pytest

from tests.standins import environments, wheels
from tests.support.project import REPO, run, write_files
from vllm_images import open_project
from vllm_images.runtime.patching.judge import judge_stack
from vllm_images.runtime.patching.tree import Overlay
from vllm_images.sources import Combined
from vllm_images.sources.directory import Directory

pytestmark = pytest.mark.vllm


def before_and_after(folder, version, target, behaviour, changed=None, arguments=()):
    """Run on a copy of the installed package, first as it is, then with the target's patches."""
    python = environments.official(version)
    site = environments.site_packages(python)
    run("cp", "--recursive", "--symbolic-link", site / "vllm", folder)
    tree = Overlay(
        Combined([Directory(wheels.source("vllm-ascend", "0.18.0")), Directory(site)]), changed
    )
    verdicts, patched = judge_stack(open_project(REPO).plan(target).patches, tree)
    assert not any(verdict.failed for verdict in verdicts)
    results = []
    for changes in (changed or {}, patched.changes):
        for path in changes:
            (folder / path).unlink(missing_ok=True)
        write_files(folder, {path: content for path, content in changes.items() if content})
        env = {
            "PYTHONPATH": str(folder),
            "HF_HUB_OFFLINE": "1",
            "VLLM_CACHE_ROOT": str(folder / "cache"),
        }
        done = run(
            python, REPO / "tests/vllm/behaviours.py", behaviour, *arguments, env=env, cwd=folder
        )
        results.append(json.loads(done.stdout.splitlines()[-1]))
    return results


def test_eagle3_inner_model(tmp_path):
    before, after = before_and_after(tmp_path, "0.30.0", "spark", "eagle3_inner_model")
    refused = "RuntimeError: Model does not support EAGLE3 interface"
    assert before == {"method": refused, "attribute": refused, "none": refused, "logged": False}
    assert after == {"method": [1, 2], "attribute": [1, 2], "none": refused, "logged": True}


def test_minimax_m3_amd_eagle3(tmp_path):
    day_zero = wheels.without_m3_fix(
        (wheels.source("vllm", "0.24.0") / wheels.M3_MODEL).read_text()
    )
    changed = {wheels.M3_MODEL: day_zero.encode()}
    before, after = before_and_after(
        tmp_path, "0.30.0", "mi355x", "minimax_m3_forward", changed, [wheels.M3_MODEL]
    )
    # From 5, each of three layers doubles the state and has a residual of 1.
    assert before == {"asked": 41, "not asked": 41}
    assert after == {"asked": [41, [5, 21]], "not asked": 41}


def test_minimax_m2_eagle3(tmp_path):
    before, after = before_and_after(tmp_path, "0.18.0", "ascend", "minimax_m2_eagle3")
    assert "only supported for" in before["minimax"] and before["alias"].startswith("KeyError")
    assert (after["minimax"], after["alias"]) == (["vocabulary"], "Eagle3LlamaForCausalLM")
    assert "only supported for" in after["unlisted"]


def test_minimax_m2_npu(tmp_path):
    without_their_fix = {"vllm_ascend/patch/platform/patch_minimax_m2_config.py": None}
    before, after = before_and_after(
        tmp_path, "0.18.0", "ascend", "minimax_m2_npu", without_their_fix
    )
    refused, untouched = ["refused", None, False], [None, None, False]
    unaffected = {
        "eager": untouched,
        "other model": [refused, untouched],
        "other device": [refused, untouched],
    }
    assert before == unaffected | {
        "fp8": refused,
        "graphs": untouched,
        "other mode": [None, "AI_CPU", False],
    }
    assert after == unaffected | {
        "fp8": [None, "AIV", True],
        "graphs": [None, "AIV", False],
        "other mode": [None, "AI_CPU", True],
    }
