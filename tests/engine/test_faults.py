"""A real registry behind a proxy that adds one fault. Each ends cleanly, and leaves nothing bad."""

import itertools
import json
import os
import subprocess
import threading
import time

import pytest

from tests.fixtures.engine import eventually
from tests.fixtures.registry import digest_of_tag
from tests.support.project import TOOL, run
from tests.support.servers import serving


@pytest.fixture
def setting(project, registry, published_base, tmp_path):
    class Setting:
        env = {"VLLM_IMAGES_CACHE": str(tmp_path / "cache")}
        moving = f"{registry}/{project.name}:t"

        def arguments(self, source, destination=registry, builder="embedded"):
            project.edit("fix", "'old'", "'new'")
            project.recipe(base=published_base.replace(registry, source), patches="fix")
            return ["build", "t", "--builder", builder, "--push", "--registry", destination]

        def build(self, *where, code=0):
            return project.cli(*self.arguments(*where), env=self.env, code=code).stderr

        def recovers(self):
            """No tag was left, and the same cache then gives a good image."""
            assert digest_of_tag(self.moving) is None
            self.build(registry)
            assert "+VALUE = 'new'" in project.cli("inspect", self.moving).stdout

    return Setting()


def is_layer(request, content):
    return request.command == "GET" and "/blobs/" in request.path and len(content) > 100_000


@pytest.mark.parametrize("ranges", [True, False])
def test_a_break_in_mid_stream_is_resumed(setting, registry, ranges):
    breaks = itertools.count()

    def answer(request):
        status, content, headers = request.ask(registry, without=[] if ranges else ["Range"])
        cut = is_layer(request, content) and next(breaks) < 2
        request.reply(status, content, headers, len(content) // 3 if cut else None)

    with serving(answer) as proxy:
        assert setting.build(proxy.address).count("retrying") == 2
    assert digest_of_tag(setting.moving)


@pytest.mark.parametrize(
    ("damage", "code", "message"),
    [
        (lambda content: content[:5000], 3, "truncated"),
        (lambda content: content[:9] + b"\x7f" + content[10:], 1, "do not match its digest"),
        (lambda content: content[:5000] + bytes(99) + content[5099:], 1, "corrupt"),
    ],
    ids=["truncated", "harmless to gzip", "corrupt"],
)
def test_a_bad_layer(setting, registry, damage, code, message):
    def answer(request):
        status, content, _ = reply = request.ask(registry, without=["Range"])
        request.reply(*((status, damage(content)) if is_layer(request, content) else reply))

    with serving(answer) as proxy:
        assert message in setting.build(proxy.address, code=code)
    setting.recovers()


def test_a_429_is_waited_out_or_explained(setting, registry):
    times = []

    def answer(request):
        if "/manifests/" in request.path:
            times.append(time.monotonic())
        if "/manifests/" in request.path and len(times) <= 2:
            return request.reply(429, headers={"Retry-After": "21600" if len(times) == 1 else "1"})
        return request.reply(*request.ask(registry))

    with serving(answer) as proxy:
        assert "asks to wait 21600 s" in setting.build(proxy.address, code=3)
        assert "429" in setting.build(proxy.address)
    assert times[2] - times[1] >= 1


def test_tokens_expire_and_never_follow_a_redirect_to_another_host(setting, registry):
    uses = {}

    def answer(request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.path.startswith("/token"):
            uses[issued := f"token-s3cret-{os.urandom(4).hex()}"] = 0
            return request.reply(200, json.dumps({"token": issued}).encode())
        if uses.get(token, 4) >= 4:
            request.body()
            challenge = f'Bearer realm="http://{proxy.address}/token",service="test"'
            return request.reply(401, headers={"WWW-Authenticate": challenge})
        uses[token] += 1
        if request.command == "GET" and "/blobs/" in request.path:
            return request.reply(
                307, headers={"Location": f"http://{storage.address}{request.path}"}
            )
        return request.reply(*request.ask(registry))

    with (
        serving(lambda request: request.reply(*request.ask(registry))) as storage,
        serving(answer) as proxy,
    ):
        assert "s3cret" not in setting.build(proxy.address, proxy.address)
    assert 4 in uses.values() and digest_of_tag(setting.moving)
    assert storage.seen and not [
        headers for _, _, headers in storage.seen if "Authorization" in headers
    ]
    assert [path for _, path, _ in proxy.seen if "mount=" in path]  # within one registry


@pytest.mark.parametrize("builder", ["embedded", "docker"])
@pytest.mark.one_in(2)
def test_a_registry_that_dies_during_a_push_leaves_the_moving_tag_alone(setting, registry, builder):
    setting.build(registry)
    before, dead = digest_of_tag(setting.moving), threading.Event()

    def forward(request):
        request.reply(*request.ask(registry))

    def die_after_one_blob(request):
        if not dead.is_set():
            forward(request)
        if request.command == "PUT":
            dead.set()

    with serving(forward) as source, serving(die_after_one_blob) as destination:
        log = setting.build(source.address, destination.address, builder, code=3)
    assert ("could not push" if builder == "docker" else "gave up after") in log
    assert digest_of_tag(setting.moving) == before


@pytest.mark.parametrize("full", ["cache", "output"])
def test_a_full_disk(setting, project, registry, tmp_path, full):
    (small := tmp_path / full).mkdir()
    arguments = [*setting.arguments(registry), "--output", tmp_path / "output/image.tar"]
    script = f'mount -t tmpfs -o size=48k none "{small}" && "$@"; code=$?\n'
    script += f'find "{small}" -name "*.partial" -o -name "*.tar"; exit $code'
    done = run(
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        *TOOL,
        *arguments,
        env=setting.env,
        cwd=project.root,
        code=1,
    )
    assert "disk is full" in done.stderr or "No space left" in done.stderr
    assert done.stdout == "" and str(small) in done.stderr.splitlines()[-1]
    setting.recovers()


def test_a_kill_in_mid_run(setting, project, registry, tmp_path):
    killed = threading.Event()

    def answer(request):
        status, content, headers = request.ask(registry)
        request.reply(
            status, content, headers, len(content) // 2 if is_layer(request, content) else None
        )
        killed.wait(30 if is_layer(request, content) else 0)

    with serving(answer) as proxy:
        command = [*TOOL, *setting.arguments(proxy.address)]
        with subprocess.Popen(command, cwd=project.root, env=os.environ | setting.env) as process:
            eventually(lambda: len([path for _, path, _ in proxy.seen if "/blobs/" in path]) >= 3)
            eventually(lambda: list(tmp_path.glob("cache/*/.*.partial")))
            process.kill()
        killed.set()
    setting.recovers()


def test_an_older_copy_of_an_unreachable_base_builds_but_is_never_published(
    setting, project, registry
):
    with serving(lambda request: request.reply(*request.ask(registry))) as proxy:
        arguments = setting.arguments(proxy.address, builder="docker")
        run("docker", "pull", project.plan().base)
    assert "using the engine's copy" in project.cli("build", "t").stderr
    assert "cannot reach" in project.cli(*arguments, code=3).stderr
    assert digest_of_tag(setting.moving) is None
