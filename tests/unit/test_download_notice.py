"""`run` says when vLLM is about to download its weights."""

import threading
from types import SimpleNamespace

import pytest

from tests.support.hub import ONE, WITH_DRAFT, Listener, started
from tests.support.project import NOWHERE
from tests.support.servers import serving
from vllm_images import open_project
from vllm_images.deploy.service import make_service
from vllm_images.running import download_notice


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setattr(download_notice, "ALLOWED_S", 60)  # for a busy machine
    yield from started(monkeypatch, tmp_path)


def notice(project, is_local=True, **options):
    plan, listener = project.plan(), Listener()
    service, engine = make_service(plan, "r", options), SimpleNamespace(is_local=is_local)
    download_notice.announce_download(service, engine, listener)
    return "\n".join(listener.said)


def test_only_a_large_download_is_announced_with_its_size(project, hub):
    project.recipe(serve=WITH_DRAFT, profiles={"p": {"args": {"max-num-seqs": 8}}})
    assert notice(project) == ""
    hub.sizes = {ONE: 428 * 10**9, "model.safetensors": 6 * 10**9}
    said = notice(project, profile="p")
    assert "428.0 GB of org/model and 6.0 GB of org/draft" in said
    assert "vllm-images download t --profile p" in said and not hub.fetched
    assert "org/model" not in notice(project, arguments=["org/draft"])


def test_the_hub_is_not_asked_where_nothing_would_be_downloaded_here(project, hub):
    project.recipe(serve={"model": "org/model", "speculative": {"method": "dflash"}})
    for options in ({"arguments": ["bash"]}, {"arguments": ["--load-format", "dummy"]}):
        assert notice(project, **options) == ""
    assert notice(project, is_local=False) == "" and not hub.seen
    open_project(project.root).download("t")
    hub.seen.clear()
    assert notice(project) == "" and not hub.seen


def test_a_silent_closed_or_refusing_hub_only_leaves_the_size_unknown(project, hub, monkeypatch):
    project.recipe()
    hub.gated["org/model"] = "hf_x"
    assert "size not known: org/model is gated" in notice(project)
    assert "could not be reached" in notice(project, env=[f"HF_ENDPOINT=http://{NOWHERE}"])
    with serving(lambda request: request.reply(200, b"<html>")) as portal:
        assert "not the Hugging Face API's" in notice(
            project, env=[f"HF_ENDPOINT=http://{portal.address}"]
        )
    monkeypatch.setattr(download_notice, "ALLOWED_S", 0.05)
    released = threading.Event()
    with serving(lambda _: released.wait(60)) as silent:
        said = notice(project, env=[f"HF_ENDPOINT=http://{silent.address}"])
        released.set()
    assert "size not known: the Hugging Face Hub did not answer in time" in said


def test_an_offline_server_and_modelscope_get_their_own_words(project, hub, tmp_path):
    project.recipe()
    assert "lacks org/model, and the server is offline" in notice(project, env=["HF_HUB_OFFLINE=1"])
    said = notice(project, env=["VLLM_USE_MODELSCOPE=true"], model_cache=tmp_path)
    assert "modelscope download --model org/model" in said and not hub.seen
