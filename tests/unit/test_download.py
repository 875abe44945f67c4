"""`download` fills the cache that `run` mounts."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from huggingface_hub import constants, snapshot_download

from tests.support.hub import DRAFT, INDEX, MODEL, ONE, TWO, WITH_DRAFT, Listener, started
from tests.support.project import NO_ENGINE, NOWHERE, TOOL, write_files
from vllm_images import BadInput, Failure, Reporter, Unreachable, open_project
from vllm_images.catalog.lock import ModelKey
from vllm_images.models.checkpoints import Elsewhere, RequiredCheckpoint
from vllm_images.models.presence import whole_copy
from vllm_images.models.selection import select

TOKEN = "hf_" + "x" * 30


@pytest.fixture
def hub(monkeypatch, tmp_path):
    yield from started(monkeypatch, tmp_path)


def download(project, reporter=None, **options):
    return open_project(project.root, reporter=reporter or Reporter()).download("t", **options)


def states(found):
    return [(each.role, each.state) for each in found.checkpoints]


def offline(cache, name, revision=None):
    """What vLLM finds with HF_HUB_OFFLINE=1, by the call that it makes."""
    folder = Path(
        snapshot_download(name, revision=revision, cache_dir=cache, local_files_only=True)
    )
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_it_fills_the_cache_that_run_mounts_with_no_engine(project, hub, tmp_path):
    project.recipe(serve=WITH_DRAFT)
    options = ["--model-cache", tmp_path / "my cache"]
    env = NO_ENGINE | {"HF_HUB_CACHE": str(tmp_path / "not mounted")}
    found = project.json("download", "t", *options, env=env)
    assert found["ok"] and [each["state"] for each in found["checkpoints"]] == ["fetched"] * 2
    mounted = open_project(project.root).deployment("t", "docker", model_cache=options[1])
    assert f"{found['cache']}:/cache/huggingface" in mounted
    assert offline(options[1] / "hub", "org/model") == MODEL
    assert offline(options[1] / "hub", "org/draft") == DRAFT


def test_it_reports_progress_prints_nothing_and_fetches_nothing_twice(project, hub, capfd):
    project.recipe()
    listener, size = Listener(), sum(map(len, MODEL.values()))
    (planned,) = download(project, dry_run=True).checkpoints
    assert (planned.state, planned.missing_bytes) == ("missing", size)
    assert not hub.fetched and not hub.cache.exists()
    download(project, listener)
    assert (listener.moved[0], listener.moved[-1]) == (
        ("org/model", 0, size),
        ("org/model", size, size),
    )
    assert states(download(project)) == [("model", "present")]
    assert len(hub.fetched) == len(MODEL) and capfd.readouterr() == ("", "")


def test_each_part_comes_at_its_revision_in_a_profile(project, hub):
    bundled = {f"dflash/{path}": text for path, text in DRAFT.items()}
    remote = {"config.json": json.dumps({"auto_map": {"AutoConfig": "org/code--m.Config"}})}
    hub.add("org/model", MODEL | bundled | remote, "refs/pr/1")
    commit = hub.add("org/words", MODEL, "v2")
    hub.add("org/code", MODEL | {"m.py": "pass"})
    args = {"revision": "refs/pr/1", "tokenizer": "org/words", "tokenizer-revision": commit}
    profile = {"args": args | {"trust-remote-code": True}, "speculative": {"method": "dflash"}}
    project.recipe(profiles={"p": profile})
    found = download(project, profile="p")
    assert [each.role for each in found.checkpoints] == ["model", "draft", "tokenizer", "code"]
    assert offline(hub.cache, "org/model", "refs/pr/1") == MODEL | bundled | remote
    assert offline(hub.cache, "org/words", commit).keys() == MODEL.keys() - {ONE, TWO}
    assert offline(hub.cache, "org/code") == {"m.py": "pass"}


def test_a_speculators_model_brings_its_verifier_and_such_a_draft_does_not(project, hub):
    config = {"speculators_config": {"verifier": {"name_or_path": "org/big"}}}
    hub.add("org/draft", DRAFT | {"config.json": json.dumps(config)})
    hub.add("org/big", MODEL)
    project.recipe(serve=WITH_DRAFT)
    assert [each.name for each in download(project).checkpoints] == ["org/model", "org/draft"]
    download(project, arguments=["org/draft", "--unset", "speculative-config"])
    assert offline(hub.cache, "org/big") == MODEL


@pytest.mark.parametrize(
    ("load_format", "kept", "left"),
    [
        ("auto", "model.safetensors", "pytorch_model.bin model.pt tf_model.h5 model.gguf a.png"),
        ("auto", ONE, "original/model.safetensors onnx/config.json metal/model.bin"),
        ("auto", "m.py chat_template.jinja additional_chat_templates/a.jinja tiktoken.model", ""),
        ("auto", "pytorch_model.bin", "training_args.bin optimizer.pt consolidated.00.pth"),
        ("auto", "model.safetensors mask_embedding.pt", "dflash/model.safetensors"),
        ("auto", "model.safetensors audio/model.safetensors dense/pytorch_model.bin", ""),
        ("auto", "consolidated.safetensors params.json", ONE),
        ("hf", ONE, "consolidated.safetensors"),
        ("pt", "model.pt", "model.safetensors"),
        (None, "config.json", "model.safetensors"),
    ],
)
def test_one_format_is_taken_with_all_that_it_needs(load_format, kept, left):
    checkpoint = RequiredCheckpoint("model", ModelKey("org/model"), load_format)
    assert select([*kept.split(), *left.split()], checkpoint) == sorted(kept.split())


@pytest.mark.parametrize(
    ("files", "is_whole"),
    [
        (MODEL, True),
        (DRAFT, True),
        (MODEL | {"pytorch_model.bin.index.json": '{"weight_map": {"a": "a.bin"}}'}, True),
        ({"config.json": "{}", "consolidated.safetensors": ""} | INDEX, True),
        ({"config.json": "{}"}, False),
        ({"config.json": "{}", ONE: ""}, False),
        ({"config.json": "{}", ONE: ""} | INDEX, False),
        ({"config.json": "{}", "mask_embedding.pt": ""} | INDEX, False),
    ],
)
def test_a_copy_is_whole_only_with_every_shard(tmp_path, files, is_whole):
    source = Elsewhere("", write_files(tmp_path, files))
    assert bool(whole_copy(RequiredCheckpoint("model", ModelKey("m"), "auto"), source)) == is_whole


def test_a_gated_draft_names_the_token_before_anything_is_fetched(project, hub, monkeypatch):
    project.recipe(serve=WITH_DRAFT)
    hub.gated["org/draft"] = TOKEN
    with pytest.raises(Unreachable, match=r"org/draft is gated, and no token .* HF_TOKEN"):
        download(project)
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    with pytest.raises(Unreachable, match=r"has no access.* HF_TOKEN"):
        download(project, dry_run=True)
    assert not hub.fetched
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert states(download(project)) == [("model", "fetched"), ("draft", "fetched")]


def test_a_recipes_own_hub_gets_no_token(project, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("HF_ENDPOINT", f"http://{NOWHERE}")
    project.recipe(env={"HF_ENDPOINT": hub.url})
    assert states(download(project)) == [("model", "fetched")]
    hub.gated["org/draft"] = TOKEN
    with pytest.raises(Unreachable, match="only if you export the same one"):
        download(project, arguments=["org/draft"])
    assert TOKEN not in str(hub.seen)


@pytest.mark.parametrize(
    ("serve", "cause"),
    [
        ({"model": "org/none"}, "org/none is missing"),
        ({"model": "org/model", "args": {"revision": "v9"}}, "has no revision v9"),
        ({"model": "org/model", "args": {"revision": "../../x"}}, "is not a valid revision"),
        ({"model": "org/model", "speculative": {"subfolder": "d"}}, "org/model/d has no safet"),
    ],
)
def test_what_the_hub_lacks_is_named(project, hub, serve, cause):
    project.recipe(serve=serve)
    with pytest.raises(BadInput, match=cause):
        download(project)
    assert not hub.fetched


def test_room_is_needed_only_for_what_is_missing(project, hub, monkeypatch):
    project.recipe()
    download(project)
    hub.add("org/model", MODEL | {TWO: "3" * 100})
    usage = shutil.disk_usage(hub.cache)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=99))
    for dry_run in (True, False):
        with pytest.raises(Failure, match=r"needs 0.1 kB more.* --model-cache"):
            download(project, dry_run=dry_run)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))
    hub.fetched.clear()
    download(project)
    assert hub.fetched == [f"org/model/{TWO}"]
    assert offline(hub.cache, "org/model") == MODEL | {TWO: "3" * 100}


def test_a_cut_transfer_goes_on_where_it_stopped(project, hub, monkeypatch, capfd):
    def cut(request, content):
        del hub.faults[TWO]
        request.reply(200, content, cut_at=60)
        return True

    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 10)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    project.recipe()
    hub.faults[TWO] = cut
    download(project)
    assert [each["Range"] for *_, each in hub.seen if "Range" in each] == ["bytes=60-"]
    assert offline(hub.cache, "org/model") == MODEL and capfd.readouterr() == ("", "")


def test_a_failed_update_leaves_the_old_copy_and_keeps_its_finished_files(project, hub):
    project.recipe()
    download(project)
    newer = MODEL | {ONE: "3" * 100, TWO: "4" * 100}
    hub.add("org/model", newer)
    hub.faults[TWO] = lambda request, _: request.reply(403) or True
    with pytest.raises(Unreachable, match=rf"{TWO} of org/model did not arrive .*HTTP 403"):
        download(project)
    assert offline(hub.cache, "org/model") == MODEL
    hub.faults.clear()
    download(project)
    assert offline(hub.cache, "org/model") == newer
    assert hub.fetched.count(f"org/model/{ONE}") == 2  # once for each commit


def test_a_stalled_download_can_be_stopped_and_leaves_nothing_behind(project, hub):
    stalled, released = threading.Event(), threading.Event()
    hub.faults[TWO] = lambda *_: stalled.set() or released.wait(60)
    project.recipe()
    with subprocess.Popen([*TOOL, "download", "t"], cwd=project.root) as process:
        try:
            assert stalled.wait(60)
            process.terminate()
            assert process.wait(50) == 128 + signal.SIGTERM
        finally:
            released.set()
    hub.faults.clear()
    assert list(hub.cache.rglob("*.incomplete"))
    download(project)
    assert offline(hub.cache, "org/model") == MODEL and not list(hub.cache.rglob("*.incomplete"))


def test_a_truncated_file_is_fetched_again(project, hub):
    project.recipe()
    (found,) = download(project).checkpoints
    os.truncate(Path(found.path, ONE), 10)
    assert download(project).checkpoints[0].missing_bytes == 100
    assert offline(hub.cache, "org/model") == MODEL


def test_offline_it_only_looks(project, hub, monkeypatch):
    project.recipe()
    download(project)
    hub.seen.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert states(download(project)) == [("model", "present")]
    with pytest.raises(Unreachable, match="all of org/draft, and HF_HUB_OFFLINE is set"):
        download(project, arguments=["org/draft"])
    assert not hub.seen


def test_the_recipes_own_cache_and_download_dir_are_followed(project, hub, tmp_path):
    serve = {"model": "org/model", "args": {"download-dir": "/data/weights"}}
    mounts = [f"{tmp_path}/disk:/data"]
    project.recipe(serve=serve, env={"HF_HUB_CACHE": "/data/hub"}, run={"mounts": mounts})
    download(project)
    assert offline(tmp_path / "disk/weights", "org/model") == MODEL
    assert offline(tmp_path / "disk/hub", "org/model").keys() == MODEL.keys() - {ONE, TWO}


def test_a_local_folder_gets_the_command_that_fills_it(project, hub, tmp_path):
    serve = {"model": "/models/m", "args": {"served-model-name": "org/m"}}
    serve["speculative"] = {"method": "dflash", "model": "/models/m/dflash"}
    project.recipe(serve=serve, run={"mounts": [f"{tmp_path}/a b:/models"]})
    printed = project.cli("download", "t", code=1).stdout
    assert printed.count(f"hf download org/m --local-dir '{tmp_path}/a b/m'\n") == 1
    write_files(write_files(tmp_path / "a b/m", MODEL) / "dflash", DRAFT)
    assert states(download(project)) == [("model", "present"), ("draft", "present")]
    assert not hub.seen


def test_modelscope_gets_its_own_command(project, hub, tmp_path):
    project.recipe(env={"VLLM_USE_MODELSCOPE": "true"})
    found = download(project, model_cache=tmp_path, arguments=["--revision", "v1"])
    client = f"MODELSCOPE_CACHE={tmp_path} uvx --from 'modelscope<1.38' modelscope"
    command = f"{client} download --model org/model --revision v1"
    assert not found.ok and found.checkpoints[0].command == command
    write_files(tmp_path / "models/org/model", MODEL)
    assert download(project, model_cache=tmp_path).ok and not hub.seen


@pytest.mark.parametrize(
    ("model", "state"),
    [("s3://b/m", "unchecked"), ("/in/the/image", "unchecked"), ("org/m:Q4_K_M", "manual")],
)
def test_it_says_what_it_does_not_fetch(project, hub, model, state):
    project.recipe(serve={"model": model})
    (found,) = download(project).checkpoints
    assert found.state == state and found.reason and not hub.seen


@pytest.mark.parametrize(
    ("layout", "mounted"),
    [
        ("models/org--m.5/snapshots/master", ""),
        ("models/org/m___5", ""),
        ("hub/models/org/m___5", "/hub"),
    ],
)
def test_modelscopes_layouts_are_found(project, monkeypatch, tmp_path, layout, mounted):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path / ".cache/modelscope" / layout, MODEL)
    project.recipe(serve={"model": "org/m.5"}, env={"VLLM_USE_MODELSCOPE": "true"})
    found = download(project)
    assert states(found) == [("model", "present")]
    assert found.cache == f"{tmp_path}/.cache/modelscope{mounted}"
    assert ("1.38 or later" in str(found.checkpoints[0].reason)) == ("snapshots" in layout)


@pytest.mark.parametrize("fault", ["other bytes", "no shard"])
def test_a_corrupt_or_incomplete_revision_never_takes_the_place_of_a_sound_one(project, hub, fault):
    project.recipe()
    download(project)
    newer = MODEL | {ONE: "3" * 100}
    hub.add("org/model", {k: v for k, v in newer.items() if k != TWO or fault == "other bytes"})
    if fault == "other bytes":
        hub.faults[ONE] = lambda request, _: request.reply(200, b"x" * 100) or True
    for _ in range(2):
        with pytest.raises(Failure, match=f"{ONE} .* the hash|lacks {TWO}"):
            download(project)
        assert offline(hub.cache, "org/model") == MODEL
    hub.faults.clear()
    hub.add("org/model", newer)
    assert download(project).ok and offline(hub.cache, "org/model") == newer


@pytest.mark.parametrize(
    ("variable", "models"), [("HF_HUB_CACHE", ""), ("XDG_CACHE_HOME", "huggingface/hub")]
)
def test_run_mounts_the_cache_that_check_reads(
    project, hub, monkeypatch, tmp_path, variable, models
):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, str(tmp_path / "disk"))
    project.recipe()
    download(project)
    assert offline(tmp_path / "disk" / models, "org/model") == MODEL
    mount = "disk/huggingface:/cache/huggingface" if models else "disk:/cache/huggingface/hub"
    for form in ("docker", "compose"):
        assert f"{tmp_path}/{mount}" in open_project(project.root).deployment("t", form)
