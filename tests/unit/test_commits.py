"""The lock pins each model by commit, and an image serves that commit under any launcher."""

import json

import pytest
import yaml

from tests.support import hub as hubs
from tests.support.project import AWKWARD, after
from vllm_images import open_project
from vllm_images.runtime.serving.configfile import ConfigFile
from vllm_images.runtime.serving.overrides import Command

A, B, C = ("a" * 40, "b" * 40, "c" * 40)
COMMITS = {"org/model": {"revision": A}, "org/draft": {"revision": B}, "org/tok": {"revision": C}}
SPEC = "speculative-config"
EAGLE, MTP = {"method": "eagle3", "model": "org/draft"}, {"method": "mtp"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setenv("VLLM_IMAGES_CACHE", str(tmp_path / "cache"))
    yield from hubs.started(monkeypatch, tmp_path)


def moved(hub, name="org/model"):
    return hub.add(name, hubs.MODEL | {"config.json": '{"moved": true}'})


def locked(project):
    return yaml.safe_load((project.root / "vllm-images.lock").read_text())


def test_the_image_and_download_keep_the_locked_commits_until_an_update(project, hub, small_base):
    model, draft = (hub.refs[name]["main"] for name in ("org/model", "org/draft"))
    project.recipe(base=small_base, serve=hubs.WITH_DRAFT)
    project.recipe("other", base=small_base)
    assert f"locked org/draft (t) {draft}" in project.cli("lock").stdout
    project.cli("render", "--check")
    before, newer = project.plan(), moved(hub)
    assert after(before.command, "--revision") == model
    assert json.loads(after(before.command, f"--{SPEC}"))["revision"] == draft

    project.cli("lock")
    assert project.plan().hash == before.hash
    assert [each["commit"] for each in project.json("download", "t")["checkpoints"]] == [
        model,
        draft,
    ]

    said = project.cli("lock", "t", "--update", code=None).stdout
    assert f"moved org/model (t) {model} -> {newer}" in said
    project.cli("render", "--check")
    assert project.plan().recipe_hash != before.recipe_hash
    changes = open_project(project.root).diff("other", "t").changes
    assert ("flags", "--revision", model, newer) in changes
    configs = {each["revision"]: each["config"] for each in locked(project)["models"]}
    assert "moved" in configs[newer] and "moved" not in configs[model]


def test_an_earlier_lock_gains_its_commits_and_a_hub_that_fails_takes_none(
    project, hub, small_base
):
    project.recipe(base=small_base)
    project.write("vllm-images.lock", "format: 1\nmodels:\n- {name: org/model, config: '{}'}\n")
    assert "--revision" not in project.plan().command
    hub.gated["org/model"] = "token"
    assert "keeps the commit that it has" in project.cli("lock").stderr
    assert "commits" not in locked(project) and locked(project)["models"]
    hub.gated.clear()
    project.cli("lock")
    whole = locked(project)
    assert whole["commits"] == {"t": {"org/model": {"revision": hub.refs["org/model"]["main"]}}}
    said = project.cli("lock", "--update", env={"HF_HUB_OFFLINE": "1"}).stderr
    assert "cannot look up the commit of org/model" in said and locked(project) == whole


def test_a_tokenizer_and_remote_code_in_other_repositories_are_pinned(project, hub, small_base):
    classes = {"auto_map": {"AutoConfig": "org/code--own.Config"}}
    hub.add("org/model", hubs.MODEL | {"config.json": json.dumps(classes)})
    code, tokenizer = hub.add("org/code", {"own.py": ""}), hub.add("org/tok", {"vocab.json": ""})
    args = {"tokenizer": "org/tok", "trust-remote-code": True}
    project.recipe(base=small_base, serve={"model": "org/model", "args": args})
    project.cli("lock")
    hub.add("org/code", {"own.py": "moved"})
    command = project.plan().command
    assert after(command, "--code-revision") == code
    assert after(command, "--tokenizer-revision") == tokenizer
    fetched = {e["name"]: e["commit"] for e in project.json("download", "t")["checkpoints"]}
    assert (fetched["org/code"], fetched["org/tok"]) == (code, tokenizer)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"serve": {"model": "org/model", "args": {"revision": "v2"}}}, "has the revision v2"),
        ({"serve": {"model": "org/model", "args": {"hf-config-path": "org/draft"}}}, "beside"),
        ({"serve": {"model": "org/speculator"}}, "in the target model's repository"),
        ({"serve": {"model": "/models/own"}}, ""),
        ({"env": {"VLLM_USE_MODELSCOPE": "true"}}, ""),
    ],
)
def test_what_cannot_be_pinned_is_served_as_written(project, hub, small_base, values, said):
    hub.add("org/model", hubs.MODEL, "v2")
    hub.add("org/speculator", hubs.MODEL | {"config.json": '{"speculators_config": {}}'})
    project.recipe(base=small_base, **values)
    command = project.plan().command
    assert said in project.cli("lock").stderr
    assert project.plan().command == command and "commits" not in locked(project)


def test_lock_keeps_its_result_where_a_users_file_stops_the_rendering(project, hub, small_base):
    project.recipe(base=small_base)
    project.write("images/t/Dockerfile", "FROM mine\n")
    assert "the lock was written, but images/ could not be updated" in project.cli("lock").stderr
    assert (project.root / "images/t/Dockerfile").read_text() == "FROM mine\n"


@pytest.mark.parametrize(
    ("baked", "words", "expected"),
    [
        ({}, [], {"revision": A}),
        ({}, ["org/other"], {}),
        ({}, ["--model=/mnt/models"], {}),
        ({}, ["--revision", "v2"], {"revision": "v2"}),
        ({}, ["--hf-config-path", "org/x"], {"hf-config-path": "org/x"}),
        (
            {},
            ["--tokenizer", "org/x"],
            {"revision": A, "tokenizer": "org/x", "tokenizer-revision": "main"},
        ),
        ({"tokenizer": "org/tok"}, ["org/x"], {"tokenizer": "org/tok", "tokenizer-revision": C}),
        ({SPEC: EAGLE}, ["org/other"], {SPEC: EAGLE | {"revision": B}}),
        ({SPEC: EAGLE}, ["--spec-model", "o/x"], {"revision": A, SPEC: EAGLE | {"model": "o/x"}}),
        ({SPEC: MTP}, [], {"revision": A, SPEC: MTP | {"revision": A}}),
        ({SPEC: MTP}, ["org/other"], {SPEC: MTP}),
        ({}, [f"--{SPEC}", json.dumps(MTP)], {"revision": A, SPEC: MTP | {"revision": A}}),
        ({}, [f"--{SPEC}.method", "mtp"], {"revision": A, SPEC: MTP | {"revision": A}}),
        ({SPEC: {"method": "ngram"}}, [], {"revision": A, SPEC: {"method": "ngram"}}),
    ],
)
def test_a_pin_goes_with_its_model_when_the_command_is_changed(baked, words, expected):
    (command := Command("org/model", baked, words)).pin(COMMITS)
    flags = Command("", {}, command.argv()[2:]).flags
    assert {k: json.loads(v) if k == SPEC else v for k, v in flags.items()} == expected
    assert len(command.argv()) == 3 + 2 * len(expected)


@pytest.mark.parametrize("text", ["model: org/other\n", "revision: v2\n"])
def test_a_config_file_may_drop_the_pin_too(tmp_path, text):
    (file := tmp_path / "c.yaml").write_text(text)
    (command := Command("org/model", {}, ["--config", str(file)], ConfigFile)).pin(COMMITS)
    assert "--revision" not in command.argv()


def test_each_way_of_serving_has_a_file_of_its_flags_that_says_what_it_lacks(project):
    args = {"enable-prefix-caching": False, "served-model-name": ["1.10", AWKWARD], "seed": 3}
    serve = {"model": "org/model", "args": args, "source": ["/env.sh"]}
    project.recipe(serve=serve, env={"A": "1"}, profiles={"p": {"env": {"A": None, "B": "2"}}})
    files = {each.destination: each.content.decode() for each in project.plan().files.values()}
    assert yaml.safe_load(files["/opt/vllm-images/serve.yaml"]) == {
        "model": "org/model",
        "no-enable-prefix-caching": True,
        "seed": 3,
        "served-model-name": ["1.10", AWKWARD],
    }
    steps = '#   unset A\n#   set B="2"\n#   source "/env.sh"\n'
    assert steps in files["/opt/vllm-images/profiles/p.yaml"]
