"""The host's half of the `chat` check. tests/vllm/test_chat.py has the other."""

import json

import pytest

from tests.support import hub as hubs
from tests.support.project import open_workspace
from vllm_images.containers.probe import Finding, Untried
from vllm_images.measuring.client import Client
from vllm_images.running.chat import chat_request
from vllm_images.running.serving import call_tool
from vllm_images.verifier.chat.request import REQUEST_FILE
from vllm_images.verifier.dry.request import STOCK

FILES = hubs.MODEL | {"config.json": json.dumps(STOCK), "chat_template.jinja": "old", "own.py": ""}
PARSER = {"reasoning-parser": "qwen3"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setenv("VLLM_IMAGES_CACHE", str(tmp_path / "cache"))
    for server in hubs.started(monkeypatch, tmp_path):
        server.add("org/model", FILES)
        yield server


def asked(project):
    workspace = open_workspace(project.root)
    recipe = workspace.plan("t").recipe
    return chat_request(workspace, recipe, list(recipe.profiles.values()), may_read=True)


def names(request):
    return {path.rpartition("/")[2] for path in request.files if path != REQUEST_FILE}


def test_only_small_files_come_and_from_the_locked_commit(project, hub, small_base, monkeypatch):
    project.recipe(base=small_base, serve={"model": "org/model", "args": PARSER})
    project.cli("lock")
    hub.add("org/model", FILES | {"chat_template.jinja": "new"})
    first = asked(project)
    assert names(first) == {"config.json", "tokenizer.json", "chat_template.jinja"}
    assert b"old" in first.files.values() and hubs.ONE not in str(hub.fetched)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert asked(project).files == first.files


def test_remote_code_comes_only_if_it_is_trusted(project, hub):
    project.recipe(serve={"model": "org/model", "args": {"trust-remote-code": True}})
    assert "own.py" in names(asked(project))


def test_only_a_profile_that_changes_the_chat_is_a_case(project, hub):
    profiles = {
        "same": {"args": {"seed": 1}},
        "other": {"args": PARSER, "accept": {"chat": "Why."}},
    }
    project.recipe(profiles=profiles)
    request = asked(project)
    assert [each.profile for each in request.recipes] == [None, "other"]
    checks, _ = request.results([Finding("chat", False, "a"), Finding("chat", False, "b")])
    assert [(each.ok, each.warnings) for each in checks] == [(False, None), (True, ["b"])]
    assert "crashed" in request.results([Finding("chat", True, "a")])[1][0].reason


@pytest.mark.parametrize("args", [PARSER, {}])
def test_a_missing_tokenizer_is_named_only_where_there_is_a_parser(project, hub, args):
    hub.add("org/model", {"config.json": FILES["config.json"]})
    project.recipe(serve={"model": "org/model", "args": args})
    request = asked(project)
    assert not request.files and len(request.not_tried) == len(args)
    assert all("has no tokenizer" in each.reason for each in request.not_tried)


def answered(message):
    reply = json.dumps({"data": [{"id": "m"}], "choices": [{"message": message}]})
    got = {"replies": [(200, reply)], "seconds": 1, "speculates": False}
    return call_tool(Client(lambda _: got))


def test_a_live_tool_call_that_comes_back_as_text_is_a_warning():
    assert answered({"tool_calls": [{}]}).warnings is None
    as_text = answered({"content": '<tool_call>{"name": "get_forecast", "city": "Lisbon"}'})
    assert as_text.ok and "came back as text" in as_text.warnings[0]
    assert isinstance(answered({"content": "It is sunny in Lisbon."}), Untried)
