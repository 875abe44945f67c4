"""Real releases of vllm-ascend, against vLLM's of the same and of another number."""

import pytest
import remotezip

from tests.releases.test_catalogue import check
from vllm_images.cache import Cache
from vllm_images.sources.browsing import python_files
from vllm_images.sources.releases import Releases


@pytest.mark.slow
def test_a_plugin_for_an_older_vllm_is_one_error_that_names_the_gone_modules():
    (result,) = check(
        "ascend", "--against", "vllm==0.30.0", "--with", "vllm-ascend==0.18.0", code=1
    )
    (problem,) = (each for each in result["problems"] if each["subject"] == "vllm_ascend")
    assert problem["severity"] == "error"
    assert "18 modules that it imports are gone" in problem["message"]
    assert "vllm.model_executor.layers.mamba.linear_attn" in problem["message"]


def test_all_of_a_plugins_modules_come_in_a_few_requests(tmp_path, monkeypatch):
    ranges, fetch = [], remotezip.RemoteFetcher.fetch

    def counted(fetcher, wanted, stream=False):
        ranges.append(wanted)
        return fetch(fetcher, wanted, stream)

    monkeypatch.setattr(remotezip.RemoteFetcher, "fetch", counted)
    releases = Releases(Cache(tmp_path, 1 << 30))
    source = releases.open("vllm-ascend", *releases.select("vllm-ascend", "==0.18.0"))
    contents = {path: source.tree.read(path) for path in python_files(source.tree, "vllm_ascend")}
    assert len(contents) == 325 and b"class NPUPlatform" in contents["vllm_ascend/platform.py"]
    assert 0 < len(ranges) < 15
    assert sum(end - start for start, end in ranges if end) < 2 << 20
