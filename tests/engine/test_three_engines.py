"""The main job on Docker's classic store, its containerd store, and podman's socket."""

import json
import os
import re
import sys

import pytest
import requests

from tests.fixtures.bases import package
from tests.fixtures.registry import PASSWORD, digest_of_tag, login, publish
from tests.standins import wheels
from tests.standins.bases import PLATFORM
from tests.standins.layouts import Item, describe
from tests.support.project import AWKWARD, NOWHERE, REPO, need, run
from tests.support.servers import serving
from tests.support.tars import tar_of
from vllm_images import open_project
from vllm_images.containers.engine import Engine
from vllm_images.oci.image import LAYER, digest_of

VALUE = "import vllm.a; print(vllm.a.VALUE)"
ARGV = ["vllm", "serve", "org/model"]
HEALTH = {
    "Test": ["CMD", "/opt/vllm-images/health"],
    "Interval": 30 * 10**9,
    "Timeout": 10 * 10**9,
    "StartPeriod": 3600 * 10**9,
    "Retries": 3,
}


@pytest.fixture
def fresh_base(standins):
    """Make a base that no engine holds yet, with a layer that takes a moment to upload."""

    def make(**more):
        return standins.base(
            package(standins.system.site) | {"/new": Item(os.urandom(1 << 22))}, **more
        )

    return make


@pytest.fixture
def fix(project):
    project.edit("fix", "'old'", "'new'")
    return lambda base, **more: project.recipe(
        base=base, patches="fix", run={"network": "none"}, **more
    )


@pytest.mark.one_in(3)
def test_make_builds_publishes_and_pulls_mi355x(engine, registry, day_zero, standins, project):
    base, names = f"{registry}/{project.name}/base:1", f"{registry}/{project.name}"
    publish(day_zero, base)
    given = ["TARGET=mi355x", f"REGISTRY={names}"]
    image = ["make", "image", *given, f"BASE={base}", f"PLATFORM={PLATFORM}"]
    tags = run(*image).stdout.split()
    assert "embedded builder" in run(*image, "PUSH=1").stderr  # though the engine holds the base
    assert digest_of_tag(tags[0]) == digest_of_tag(tags[1]) is not None
    engine("rmi", *tags)
    pulled = run("make", "pull", *given).stdout.strip()
    plan = open_project(REPO).plan("mi355x")
    assert engine.started(pulled)["argv"] == plan.command
    source = engine.run(pulled, "cat", f"{standins.system.site}/{wheels.M3_MODEL}").stdout
    assert [source.count(edit["replace"]) for edit in plan.patches[0]["edits"]] == [1] * 6


@pytest.mark.parametrize("builder", ["docker", "embedded"])
def test_build_load_push_pull_run_verify_and_inspect(
    engine, builder, project, fix, fresh_base, registry, tmp_path
):
    publish(fresh_base(User="app"), base := f"{registry}/{project.name}/base:1")
    fix(base, env={"A": AWKWARD + "\\", "B": "$A"}, description=AWKWARD)
    for tag in (tags := project.build("--builder", builder)["tags"]):
        assert engine.python(tag, VALUE) == "new"
    assert len(tags) == 2 and engine.health_check(tags[0]) == HEALTH
    assert (
        project.json("check", "--against", tags[0])["results"][0]["patches"][0]["state"]
        == "present"
    )

    there = ["--registry", registry]
    pushed = project.build("--builder", builder, "--push", *there)
    assert [digest_of_tag(tag) for tag in pushed["tags"]] == [pushed["digest"]] * 2
    engine("rmi", *tags, *pushed["tags"], code=None)
    assert project.cli("pull", "t", *there).stdout.strip() == pushed["tags"][1]
    assert engine.health_check(pushed["tags"][1]) == HEALTH
    started = json.loads(project.cli("run", "t", "--model-cache", tmp_path, *there).stdout)
    assert (started["argv"], started["user"]) == (ARGV, "app")
    assert (started["env"]["A"], started["env"]["B"]) == (AWKWARD + "\\", "$A")
    checks = project.json("verify", "t", *there, code=1)["checks"]  # a stand-in has no parser
    assert [each["ok"] for each in checks] == [True, True, False]
    found = project.json("inspect", "t", *there)
    assert (found["plan"], found["base_digest"]) == (project.plan().hash, digest_of_tag(base))
    assert "+VALUE = 'new'" in found["patches"][0]["diff"]


def test_verify_serve_reaches_the_server_and_removes_it(engine, project, fix, small_base, tmp_path):
    fix(small_base)
    tag = project.build("--builder", "embedded")["tags"][0]
    by_id = json.loads(engine("image", "inspect", tag).stdout)[0]["Id"][7:19]
    more = ["--image", by_id, "--model-cache", tmp_path, "-e", "STANDIN_LISTEN=1"]
    checks = project.json("verify", "t", "--serve", *more, env=engine.no_hub, code=1)["checks"]
    assert [each["ok"] for each in checks] == [True, True, False]  # a stand-in cannot generate
    assert "/v1/models answered 404" in checks[-1]["detail"]
    assert project.name not in engine("ps", "--all").stdout


@pytest.mark.parametrize(
    ("host", "builder"), [("", "auto"), ("{registry}/", "embedded"), (f"{NOWHERE}/", "docker")]
)
@pytest.mark.one_in(4)
def test_a_base_that_only_the_engine_has_builds_and_publishes(
    engine, project, fix, fresh_base, registry, host, builder
):
    base = engine.load(fresh_base(), f"{host.format(registry=registry)}{project.name}-base:1")
    fix(base)
    assert project.json("check", env=engine.no_hub)["results"][0]["ok"]
    built = project.build("--builder", builder, "--push", "--registry", registry, env=engine.no_hub)
    engine("rmi", *built["tags"], code=None)
    assert (
        engine.python(project.cli("pull", "t", "--registry", registry).stdout.strip(), VALUE)
        == "new"
    )


def test_a_moved_tag_beats_the_copy_pulled_earlier_but_not_one_made_here(
    engine, project, fix, fresh_base, registry
):
    publish(fresh_base(), base := f"{registry}/{project.name}/base:1")
    engine("pull", base)
    moved = publish(fresh_base(), base)
    fix(base)
    built = project.build("--push", "--registry", registry)
    assert (built["builder"], built["base_digest"]) == ("embedded", moved)
    engine.load(fresh_base(Env=["PATH=/usr/local/bin:/usr/bin", "MINE=1"]), base)
    assert engine.started(project.build("--builder", "embedded")["tags"][0])["env"]["MINE"] == "1"


def test_an_older_copy_of_an_unreachable_base_never_moves_a_published_tag(
    engine, project, fix, fresh_base, registry
):
    with serving(lambda request: request.reply(*request.ask(registry))) as proxy:
        publish(fresh_base(), base := f"{proxy.address}/{project.name}/base:1")
        engine("pull", base)
        publish(fresh_base(), base)
        fix(base)
        published = project.build("--push", "--registry", registry)
    assert project.cli("build", "t", "--push", "--registry", registry, code=None).returncode
    assert digest_of_tag(published["tags"][1]) == published["digest"]


def test_an_older_copy_of_a_deleted_base_never_moves_a_published_tag(
    engine, project, fix, fresh_base, registry
):
    older = publish(fresh_base(), base := f"{registry}/{project.name}/base:nightly")
    engine("pull", base)
    fix(base)
    newer = publish(fresh_base(), base)
    published = project.build("--push", "--registry", registry)
    for digest in (older, newer):
        requests.delete(
            f"http://{registry}/v2/{project.name}/base/manifests/{digest}"
        ).raise_for_status()
    assert project.cli("build", "t", "--push", "--registry", registry, code=None).returncode
    assert digest_of_tag(published["tags"][1]) == published["digest"]


def test_auto_pushes_without_the_engine_unless_only_it_holds_the_base(
    engine, project, fix, fresh_base, registry
):
    one, base = (f"{registry}/{project.name}/base:{tag}" for tag in ("one", "index"))
    publish(fresh_base(), one)
    run(need("crane"), "index", "append", "--tag", base, "--manifest", one)
    fix(base)
    assert project.build("--push", "--registry", registry)["builder"] == "embedded"
    assert project.name not in engine("images").stdout
    engine("pull", base)
    assert project.build("--push", "--registry", registry)["builder"] == "embedded"
    fix(engine.load(fresh_base(), f"{project.name}-base:1"))
    assert project.build("--push", "--registry", registry)["builder"] == "docker"


@pytest.mark.one_in(3)
def test_a_drifted_patch_and_a_refused_push_are_explained(engine, project, fix, small_base):
    project.edit("stale", "'older'", "'new'")
    project.recipe(base=small_base, patches="stale")
    log = project.cli("build", "t", "--builder", "docker", code=1).stderr
    assert re.search(
        r"(?i)error: the build failed at step \d+/\d+.*: the patch stale has drifted", log
    )
    fix(small_base)
    log = project.cli(
        "build", "t", "--builder", "docker", "--push", "--tag", f"{NOWHERE}/x:1", code=3
    ).stderr
    assert "could not push" in log and "refused" in log


def test_an_image_that_does_not_unpack_is_a_failure(engine, project, standins):
    broken = tar_of([("hardlink", "link", f"no/such/{project.name}")])
    (path := standins.folder / project.name).write_bytes(broken)
    project.recipe(
        base=standins.base(package(standins.system.site), describe(path, digest_of(broken), LAYER))
    )
    # podman refuses the request itself.
    done = project.cli(
        "build", "t", "--builder", "embedded", code=3 if engine.kind == "podman" else 1
    )
    assert "could not load" in done.stderr
    assert project.name not in done.stdout + engine("images").stdout


def test_a_foreign_image_loads_and_is_read(engine, project, fix, fresh_base):
    fix(fresh_base(on="linux/s390x"), platform="linux/s390x")
    tag = project.build()["tags"][0]
    assert project.json("inspect", tag)["platform"] == "linux/s390x"


@pytest.mark.one_in(3)
def test_logins_come_from_podmans_file_too(
    engine, project, fix, small_base, private_registry, tmp_path
):
    fix(small_base)
    login(tmp_path, f"{private_registry}/team", PASSWORD)
    (tmp_path / "containers").mkdir()
    (tmp_path / "config.json").rename(tmp_path / "containers/auth.json")
    env = {"XDG_RUNTIME_DIR": str(tmp_path)}
    project.build(
        "--builder", "docker", "--push", "--registry", f"{private_registry}/team", env=env
    )
    project.cli("pull", "t", "--registry", f"{private_registry}/team", env=env)
    refusal = project.cli("pull", "t", "--registry", f"{private_registry}/other", env=env, code=3)
    assert "no login is stored" in refusal.stderr


@pytest.mark.one_in(3)
def test_the_manuals_python_builds_publishes_pulls_and_starts(engine, registry, day_zero, project):
    code = re.search(r"(?s)```python\n(.*?)```", (REPO / "docs/api.md").read_text())[1]
    assert len(code.strip().splitlines()) <= 10
    # The stand-in needs no accelerator, and this machine has none to pass.
    hostless = {"network": "none", "devices": [], "groups": []}
    project.recipe("mi355x", extends="builtin:mi355x", base=day_zero, serve=None, run=hostless)
    code = code.replace("ghcr.io/team", registry)
    done = run(sys.executable, "-c", code, cwd=project.root, env={"HF_HOME": str(project.root)})
    *printed, started = done.stdout.splitlines()
    assert "+class MiniMaxM3Model(nn.Module, EagleModelMixin):" in printed
    assert json.loads(started)["argv"] == open_project(REPO).plan("mi355x").command
    assert digest_of_tag(f"{registry}/{project.name}:mi355x")


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
@pytest.mark.parametrize("program", ["podman", "docker"])
def test_run_finds_podmans_socket_and_uses_either_command(
    engine, project, fix, small_base, tmp_path, program
):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / program).symlink_to(need(program))
    (tmp_path / "podman").mkdir()
    (tmp_path / "podman/podman.sock").symlink_to(engine.address.removeprefix("unix://"))
    # A context whose engine is not there stands for a machine with no Docker.
    env = {"DOCKER_CONFIG": str(tmp_path), "DOCKER_HOST": ""}
    engine("context", "create", "gone", "--docker", "host=unix:///nonexistent.sock", env=env)
    engine("context", "use", "gone", env=env)
    env |= {"PATH": str(tmp_path / "bin"), "XDG_RUNTIME_DIR": str(tmp_path)}
    fix(small_base)
    project.build("--builder", "embedded", env=env)
    assert (
        json.loads(project.cli("run", "t", "--model-cache", tmp_path, env=env).stdout)["argv"]
        == ARGV
    )


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_a_base_that_podman_itself_named_is_found(engine, project, fix, fresh_base):
    engine.load(fresh_base(), f"localhost/{project.name}-base:1")
    fix(f"{project.name}-base:1")
    assert (
        engine.python(project.build("--builder", "embedded", env=engine.no_hub)["tags"][0], VALUE)
        == "new"
    )


def test_a_locked_base_that_was_loaded_serves_with_its_registry_down(
    engine, registry, project, fix, fresh_base, tmp_path
):
    base, other = fresh_base(), fresh_base()
    publish(base, name := f"{registry}/{project.name}/base:1")
    fix(name)
    project.cli("lock")
    for path in (project.root / "recipes/t.yaml", project.root / "vllm-images.lock"):
        path.write_text(path.read_text().replace(registry, NOWHERE))
    env = {"VLLM_IMAGES_CACHE": str(tmp_path / "empty")} | engine.no_hub
    engine.load(other, name.replace(registry, NOWHERE))
    assert "docker load" in project.cli("check", code=3, env=env).stderr
    engine.load(base)
    project.cli("check", env=env)
    assert engine.python(project.build(env=env)["tags"][0], VALUE) == "new"


def test_only_the_new_layers_go_to_an_engine_that_has_the_base(
    engine, registry, project, fix, fresh_base, monkeypatch
):
    publish(fresh_base(), name := f"{registry}/{project.name}/base:1")
    fix(name)
    sent, load = [], Engine.load
    monkeypatch.setattr(Engine, "load", lambda *given: sent.append(given[3:]) or load(*given))
    built = open_project(project.root, registry=f"{registry}/{project.name}").build("t")
    assert (built.builder, sent) == ("embedded", [(2,)])
    assert engine.python(built.tags[0], VALUE) == "new"
    engine("push", built.tags[0])  # which needs every layer
