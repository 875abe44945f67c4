"""The launcher against vLLM's own parser, and the locator against real installations."""

import json
import os

import pytest

from tests.standins import environments
from tests.support.project import REPO, run
from vllm_images.runtime.locating.filesystem import Disk
from vllm_images.runtime.locating.survey import survey

pytestmark = pytest.mark.vllm
VERSIONS = environments.VERSIONS


@pytest.mark.parametrize("version", VERSIONS)
def test_vllm_reads_from_our_argv_what_it_reads_from_the_users_words(version, tmp_path):
    script, result = REPO / "tests/vllm/parsing.py", tmp_path / "result.json"
    run(environments.official(version), script, 2500, result, env={"PYTHONPATH": str(REPO / "src")})
    assert json.loads(result.read_text()) == {"compared": 2500, "differences": [], "wrong": []}


@pytest.mark.parametrize("version", [*VERSIONS, "cpu"])
def test_a_real_installations_start_up_code_is_all_known(version, tmp_path):
    python = environments.cpu() if version == "cpu" else environments.official(version)
    site = survey(Disk(), {"PATH": str(python.parent), "HOME": str(tmp_path)}, ["vllm"])
    assert list(environments.site_packages(python).glob("*.pth"))
    assert (site.unknown_code, site.doubts) == ([], [])
    assert site.roots["vllm"] == os.path.realpath(environments.site_packages(python) / "vllm")
