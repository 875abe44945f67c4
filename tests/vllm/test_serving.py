"""The `cpu` recipe on a stand-in base whose vLLM really serves, in its container."""

import functools
import json
import os
import shutil
import time
from unittest import mock
from urllib.request import Request, urlopen

import pytest

from tests.fixtures.registry import free_port
from tests.standins import environments, wheels
from tests.standins.bases import StandIns
from tests.support import hub as hubs
from tests.support.parity import packages_in
from tests.support.project import NOWHERE, cli, run
from vllm_images.catalog.lock import ModelKey
from vllm_images.models.hub_settings import snapshot_in

pytestmark = pytest.mark.vllm
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OLD_TRANSFORMERS = "5.18.0"
LOOPBACK_ONLY = [
    "VLLM_HOST_IP=127.0.0.1",
    "GLOO_SOCKET_IFNAME=lo",
    "VLLM_NO_USAGE_STATS=1",
    "HF_HUB_OFFLINE=1",
]
PLUGIN = """\
def register():
    from vllm.entrypoints.openai.completion.protocol import CompletionResponseChoice as Choice

    create = Choice.__init__
    Choice.__init__ = lambda self, text, **more: create(self, text=text + "[plugin]", **more)
"""


@pytest.fixture(scope="module")
def base(docker, tmp_path_factory):
    """Return a layout, as only that can be locked. The Docker builder finds the engine's copy."""
    folder = tmp_path_factory.mktemp("cpu")
    layout = environments.cpu_base(StandIns(folder), OLD_TRANSFORMERS)
    image = docker.load(layout)
    yield layout
    shutil.rmtree(folder)
    docker("rmi", "--force", image)


@pytest.fixture(scope="module")
def serve():
    cache = wheels.CACHE / "huggingface"
    cli("download", "cpu", "--model-cache", cache, env={"HF_HUB_OFFLINE": "0"})

    def verify(project, *more, code=0):
        options = [
            "--serve",
            "--network",
            "none",
            "--model-cache",
            cache,
            *(f"--env={each}" for each in LOOPBACK_ONLY),
        ]
        done = project.cli("verify", "t", "--json", "--timeout", 900, *options, *more, code=code)
        print(done.stdout)
        return json.loads(done.stdout), done.stderr

    return verify


def named(result):
    return {each["name"]: each for each in result["checks"]}


def upgrade_transformers(docker, project, base):
    """Build with each builder, and leave the embedded one's image as the target's."""
    install = [f"transformers>{OLD_TRANSFORMERS},<5.20"]  # which this vLLM's build requires
    project.recipe(extends="builtin:cpu", base=base, serve=None, install=install)
    locked = {each["name"]: each["version"] for each in project.json("lock")["installs"]["t"]}
    assert not locked.keys() & {"torch", "vllm"}
    by_docker = project.build("--builder", "docker", "--tag", f"{project.name}:docker")
    images = [each["tags"][0] for each in (by_docker, project.build("--builder", "embedded"))]
    first, second = (packages_in(docker, image, project.plan()) for image in images)
    assert first == second
    assert second["transformers"][0] == locked["transformers"] != OLD_TRANSFORMERS


def test_the_cpu_recipe_with_a_newer_transformers_verifies_and_speculates(
    docker, project, base, serve
):
    upgrade_transformers(docker, project, base)
    found = project.json("verify", "t", env={"HF_HOME": str(wheels.CACHE / "huggingface")})
    assert list(named(found))[3:] == ["config", "model", "cache", "chat"], found
    assert "135M parameters" in named(found)["model"]["detail"]
    estimate = project.json("show", "t", env={"HF_HOME": str(wheels.CACHE / "huggingface")})[
        "memory"
    ]
    profiles = [f"--profile={name}" for name in ("no-draft", "draft-2", "draft-6")]
    plain, *drafting = serve(project, *profiles, "--max-tokens=64", "--runs=2")[0]["results"]
    print(f"estimate: {estimate}; dry start: {found['memory']}; server: {plain['memory']}")
    assert estimate["kv_tokens"] == pytest.approx(plain["memory"]["kv_tokens"], rel=0.02)
    assert estimate["weights"] == pytest.approx(found["memory"]["weights"], rel=0.05)
    assert plain["figures"]["drafts"] is None and plain["speedup"] == 1
    for result, length in zip(drafting, (2, 6), strict=True):
        assert "three" in named(result)["completion"]["detail"]
        figures, shares = result["figures"], result["figures"]["acceptance_by_position"]
        assert not result["not_tried"] and result["speedup"] > 0
        assert len(shares) == length and shares == sorted(shares, reverse=True)
        assert 1 < figures["mean_accepted_length"] == pytest.approx(1 + sum(shares))


def test_a_source_patch_and_a_plugin_act_in_the_live_server(project, base, serve):
    anchor = (
        "                    output_text = output.text\n\n                if "
        "request.logprobs is not None:\n"
    )
    edited = anchor.replace("output.text", 'output.text + "[edit]"')
    project.edit("edit", anchor, edited, file="vllm/entrypoints/openai/completion/serving.py")
    project.patch("plugin", {"p.py": PLUGIN}, plugin="p.py")
    project.recipe(extends="builtin:cpu", base=base, serve=None, patches=["edit", "plugin"])
    project.build("--builder", "docker")
    assert "loaded vllm_images_plugin_plugin" in project.cli("verify", "t").stdout
    found, _ = serve(project, "--profile=no-draft", "--max-tokens=8", "--", "--api-key", "a-key")
    checks = named(found)
    assert found["figures"]["tokens"] > 0 and found["figures"]["drafts"] is None
    assert "[edit][plugin]" in checks["completion"]["detail"]
    assert checks["speculation"]["drafted"] == 0


def test_a_broken_plugin_stops_the_server_and_verify_catches_a_waived_flag(project, base, serve):
    project.patch("bad", {"p.py": "import missing_module\ndef register(): pass\n"}, plugin="p.py")
    project.recipe(extends="builtin:cpu", base=base, serve=None, patches="bad")
    project.build("--builder", "docker")
    found, log = serve(project, code=1)
    assert "exited with code" in named(found)["health"]["detail"] and "missing_module" in log
    project.recipe(extends="builtin:cpu", base=base, serve={"args": {"disable-log-requests": True}})
    project.build("--builder", "docker", "--skip-serve-check")
    assert (
        "unrecognized arguments: --disable-log-requests"
        in project.cli("verify", "t", code=1).stdout
    )


def ask(port):
    body = {"model": MODEL, "prompt": "One, two, three,", "max_tokens": 4, "temperature": 0}
    headers = {"Content-Type": "application/json"}
    request = Request(f"http://127.0.0.1:{port}/v1/completions", json.dumps(body).encode(), headers)
    return json.load(urlopen(request))["choices"][0]["text"]


@pytest.fixture
def moved_hub(monkeypatch, tmp_path, serve):
    """Serve the real model from a loopback hub. `move` puts a broken one under `main`."""
    folder = snapshot_in(wheels.CACHE / "huggingface/hub", ModelKey(MODEL))
    for hub in hubs.started(monkeypatch, tmp_path):
        hub.commit = hub.add(MODEL, {each.name: each.read_bytes() for each in folder.iterdir()})
        hub.page = 100  # huggingface_hub would follow the next page's link to a closed port
        hub.move = lambda hub=hub: hub.add(MODEL, hubs.MODEL)
        yield hub


def test_a_published_image_serves_the_locked_commit_however_it_is_started(
    docker, project, base, moved_hub, tmp_path
):
    project.recipe(extends="builtin:cpu", base=base, serve=None)
    project.cli("lock")
    moved_hub.move()
    (away := tmp_path / "away").mkdir()
    image = project.build("--builder", "docker")["tags"][0]
    project.build("--output", away / "t.tar")
    options = ["--network", "host", *(f"--env={each}" for each in LOOPBACK_ONLY[:-1])]

    def answer(cli, *arguments):
        port, name = free_port(), f"{project.name}-server"
        flags = ["--", "--port", port, "--host", "127.0.0.1"]
        try:
            cli(*arguments, "--wait", "--timeout", 900, "--name", name, *options, *flags)
            return ask(port), docker("logs", name).stdout
        finally:
            docker("rm", "--force", name, code=None)

    hub = [f"--env=HF_ENDPOINT={moved_hub.url}", "--model-cache", tmp_path / "filled-by-vllm"]
    text, log = answer(project.cli, "run", "t", *hub)
    assert "four" in text and f"revision={moved_hub.commit}" in log

    # The containerd engine has never seen this image or its base.
    cli("download", "t.tar", "--model-cache", "models", cwd=away)
    env = {"DOCKER_HOST": os.environ["TEST_ENGINE_CONTAINERD"], "HF_ENDPOINT": f"http://{NOWHERE}"}
    with mock.patch.dict(os.environ, env):
        held = set(docker("images", "--all", "--quiet").stdout.split())
        there = functools.partial(cli, cwd=away)
        assert answer(there, "run", "t.tar", "--detach", "--model-cache", "models")[0] == text
        docker("rmi", *set(docker("images", "--all", "--quiet").stdout.split()) - held)

    port, config = free_port(), ["--config", "/opt/vllm-images/serve.yaml"]
    options += ["--ipc=host"]
    options += ["--entrypoint", "vllm", f"--volume={away}/models:/cache", "--env=HF_HOME=/cache"]
    flags = ["serve", *config, "--port", port, "--host", "127.0.0.1"]
    started = ["run", "--detach", "--pull", "never", *options, "--env=HF_HUB_OFFLINE=1", image]
    container = docker(*started, *flags).stdout.strip()
    try:
        while "startup complete" not in (
            log := run("sh", "-c", f"docker logs {container} 2>&1").stdout
        ):
            assert docker("ps", "--quiet", "--filter", f"id={container}").stdout, log
            time.sleep(1)
        assert ask(port) == text and "max_seq_len=512" in log and "method='ngram'" in log
    finally:
        docker("rm", "--force", container)
