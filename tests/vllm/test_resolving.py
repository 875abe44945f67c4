"""The reader of imports and names raises no false alarm on real releases."""

import pytest

from tests.releases.test_catalogue import check
from tests.standins import wheels
from tests.support.project import REPO
from tests.support.trees import MemoryTree
from vllm_images import open_project
from vllm_images.check.patches.findings import new_findings
from vllm_images.sources.browsing import python_files
from vllm_images.sources.directory import open_directory

pytestmark = pytest.mark.vllm
RELEASES = "vllm>=0.11.0,<=0.35.0"


def test_no_release_has_a_finding_as_it_is_or_under_a_patch_that_is_sound(project):
    added = "from vllm import envs\nfrom vllm.logger import init_logger\nenvs.VLLM_HOST_IP\n"
    project.patch("new", {"new.py": added}, files=[{"file": "vllm/new.py", "from": "new.py"}])
    # This file has a fault of upstream's own in many releases.
    head = "# SPDX-License-Identifier: Apache-2.0\n"
    project.edit("touch", head, f"{head}# Touched.\n", "vllm/model_executor/layers/layernorm.py")
    project.recipe("untouched")
    project.recipe("patched", patches=["new", "touch"])
    results = project.json("check", "--against", RELEASES)["results"]
    assert len(results) == 2 * 37
    for result in results:
        assert [each["state"] for each in result["patches"]] in ([], ["needed"] * 2), result
        assert not [each for each in result["problems"] if each["severity"] != "unchecked"]


def test_our_own_patches_resolve_wherever_they_apply():
    results = open_project(REPO).check(against=[RELEASES]).results
    verdicts = [each for result in results for each in result.verdicts]
    assert sum(each.state == "needed" for each in verdicts) >= 24
    assert not [each for each in verdicts if each.state == "error" or "may depend" in each.detail]


def test_vllm_ascend_fits_the_newest_vllm_that_it_was_made_for():
    pair = ["--against", "vllm==0.35.0", "--with", "vllm-ascend==0.35.0rc1"]
    (result,) = check("ascend-stable", *pair, code=1)  # its patch is blocked there
    assert not [each for each in result["problems"] if each["subject"] == "vllm_ascend"]


def test_a_whole_release_taken_as_new_shows_only_upstreams_own_fault():
    source = open_directory("0.18.0", wheels.source("vllm", "0.18.0"))
    paths = list(python_files(source.tree, "vllm"))
    assert len(paths) > 1500
    found = new_findings(MemoryTree({}), source.tree, paths)
    assert [each.name for each in found] == ["vllm._custom_ops.poly_norm"]
