"""A start in the background, and images that are carried as archives."""

import json
import os
import socket
import urllib.request

import pytest
import yaml

from tests.fixtures.registry import free_port
from tests.support import hub as hubs
from tests.support.project import NO_ENGINE, after, cli
from tests.support.servers import serving
from vllm_images import open_project

LISTEN = ["--network", "host", "--env", "STANDIN_LISTEN=1"]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    yield from hubs.started(monkeypatch, tmp_path)


@pytest.fixture
def target(docker):
    """Return a name of its own for a target, whose containers are removed at the end."""
    yield (name := f"t{os.urandom(4).hex()}")
    for container in docker("ps", "--all", "--quiet", "--filter", f"name={name}").stdout.split():
        docker("rm", "--force", container)


def test_wait_returns_once_the_server_answers_and_fails_if_it_cannot(
    docker, project, small_base, target, tmp_path
):
    project.recipe(target, base=small_base)
    project.build(target=target)
    run, port = ["run", target, "--model-cache", tmp_path / "models"], free_port()
    done = project.cli(*run, "--detach", "--wait", *LISTEN, "--", "--port", port)
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
    assert docker("inspect", "--format", "{{.Id}}", f"vllm-{target}").stdout == done.stdout
    for line in (f"http://localhost:{port}", f"logs --follow vllm-{target}", f"stop vllm-{target}"):
        assert f"{line}\n" in done.stderr

    taken = project.cli(*run, "--wait", *LISTEN, "--", "--port", port, code=1)
    assert f"port {port} is in use" in taken.stderr and not taken.stdout

    secret = ["--network", "none", "--", "--api-key", "my-secret"]
    died = project.cli(*run, "--wait", *secret, code=1).stderr
    assert f"vllm-{target}-2: the server exited with code 0" in died
    assert '"argv": ["vllm", "serve"' in died and "my-secret" not in died


def test_another_server_on_the_baked_port_does_not_answer_for_a_slow_start(
    project, small_base, target, tmp_path
):
    project.write("recipes/slow.sh", "python3 -c 'import time; time.sleep(2)'\n")
    with serving(lambda request: request.reply(200)) as other:
        serve = {"model": "org/model", "args": {"port": other.server_port}, "source": "/slow.sh"}
        project.recipe(target, base=small_base, serve=serve, files={"/slow.sh": "slow.sh"})
        project.build(target=target)
        options = ["--wait", "--network", "host", "--model-cache", tmp_path / "models"]
        done = project.cli("run", target, *options, "--", "--port", free_port(), code=1)
    assert "the server exited" in done.stderr and not other.seen


def test_a_taken_port_is_only_a_warning_without_wait(project, small_base, target, tmp_path):
    project.recipe(target, base=small_base)
    project.build(target=target)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ["--detach", *LISTEN, "--model-cache", tmp_path / "models"]
        done = project.cli("run", target, *options, "--", "--port", taken.getsockname()[1])
    assert "warning: port" in done.stderr and len(done.stdout.strip()) == 64


def test_an_archive_is_shown_filled_and_run_with_no_registry_and_no_hub(
    engine, project, registry, published_base, hub, tmp_path
):
    project.recipe(base=published_base, profiles={"p": {"args": {"seed": 1}}})
    commit = hub.refs["org/model"]["main"]
    project.cli("lock")
    tag = project.build("--push", "--registry", registry, "--skip-serve-check")["tags"][0]
    hub.add("org/model", hubs.MODEL | {"config.json": "{ }"})
    (away := tmp_path / "away").mkdir()
    pull = ["pull", "t", "--registry", registry, "--output", away / "t.tar"]
    assert project.cli(*pull, env=NO_ENGINE).stdout == f"{tag}\n"
    cli("pull", tag, "--output", "no-suffix", cwd=away, env=NO_ENGINE)

    def there(*arguments, **options):
        return cli(*arguments, cwd=away, **options).stdout

    for name in ("t.tar", "no-suffix"):
        shown = json.loads(there("show", name, "--json", env=NO_ENGINE))
        assert after(shown["command"], "--revision") == commit
    assert "profiles:    p" in there("inspect", "t.tar", env=NO_ENGINE)
    assert commit in there("download", "t.tar", "--json", "--model-cache", "models", env=NO_ENGINE)
    hub.seen.clear()
    run = ["run", "t.tar", "--network", "none", "--model-cache", "models"]
    started = json.loads(there(*run))
    assert started["argv"] == shown["command"] and started["env"]["HF_HUB_OFFLINE"] == "1"
    assert not hub.seen
    assert "--revision" not in json.loads(there(*run, "--", "org/draft"))["argv"]
    file = there(
        *run, "--", "python3", "-c", "print(open('/opt/vllm-images/profiles/p.yaml').read())"
    )
    assert yaml.safe_load(file) == {"model": "org/model", "seed": 1, "revision": commit}


def test_the_output_of_docker_save_is_an_archive_too(engine, project, small_base, tmp_path):
    project.recipe(base=small_base)
    engine("save", "--output", saved := tmp_path / "saved.tar", project.build()["tags"][-1])
    assert open_project(project.root).inspect(str(saved)).target == "t"


def test_a_cut_transfer_leaves_no_archive_and_a_cut_archive_is_named(
    project, registry, published_base, tmp_path
):
    project.recipe(base=published_base)
    tag = project.build("--push", "--registry", registry, env=NO_ENGINE)["tags"][0]

    def cutting(request):
        status, content, headers = request.ask(registry.partition("/")[0])
        request.reply(status, content, headers, 0 if len(content) > 200_000 else None)

    (out := tmp_path / "out").mkdir()
    with serving(cutting) as proxy:
        through = f"{proxy.address}/{tag.partition('/')[2]}"
        env = {"VLLM_IMAGES_RETRY_SECONDS": "1"}
        cli("pull", through, "--output", out / "t.tar", env=env, code=3)
    assert not list(out.iterdir())
    assert "is a folder" in cli("pull", tag, "--output", out, code=2).stderr
    assert "there is no archive" in cli("show", out / "t.tar", code=2).stderr
    cli("pull", tag, "--output", out / "t.tar")
    whole = (out / "t.tar").read_bytes()
    for size in (0, 1024, len(whole) // 2, len(whole) - 2048):
        (out / "t.tar").write_bytes(whole[:size])
        assert "copy it again" in cli("show", out / "t.tar", code=2).stderr
