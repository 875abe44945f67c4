"""Blobs go to and from a real registry, through a proxy that behaves as bad networks do."""

import base64
import itertools
import json
import os
import re
import signal
import subprocess
import threading
from urllib.parse import parse_qs

import pytest
import requests

from tests.fixtures.engine import eventually
from tests.fixtures.registry import digest_of_tag
from tests.support.project import NO_ENGINE, NOWHERE, TOOL, write_files
from tests.support.servers import serving
from vllm_images.errors import Failure, Unreachable
from vllm_images.net import retries
from vllm_images.oci import hosts, transport, upload
from vllm_images.oci.image import LAYER, Blob
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.progress import Reporter

PART = 256 << 10


@pytest.fixture(autouse=True)
def scaled_down(monkeypatch):
    monkeypatch.setattr(upload, "PART", PART)
    monkeypatch.setattr(upload, "SMALLEST_PART", PART // 16)
    monkeypatch.setattr(retries, "_FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr(retries, "_LONGEST_PAUSE_S", 0.02)


class Parcel(Reporter):
    """This is a new blob of a few parts, which notes where it was read from and what was said."""

    def __init__(self, registry, size=4 * PART + 5):
        self.registry, self.name = registry, f"parcels/{os.urandom(4).hex()}"
        self.content = os.urandom(size)
        self.blob = Blob.of(LAYER, self.content)
        self.offsets, self.said = [], []

    def say(self, message):
        self.said.append(message)

    def chunks(self, offset):
        self.offsets.append(offset)
        return iter([self.content[offset:]])

    def at(self, address, **options):
        return Repository(Reference(address, self.name), self, **options)

    def forward(self, request, **options):
        request.reply(*request.ask(self.registry, **options))

    def upload(self, answer, mount_from=None):
        """Return the methods that it took, once the real registry is known to hold the blob."""
        with serving(answer) as proxy:
            self.at(proxy.address, push=True).put_blob(self.blob, self.chunks, mount_from)
        url = f"http://{self.registry}/v2/{self.name}/blobs/{self.blob.digest}"
        assert requests.get(url).content == self.content
        return [method for method, path, _ in proxy.seen if path != "/v2/"]

    def download(self, answer, offset=0, **options):
        self.at(self.registry, push=True).put_blob(self.blob, self.chunks, None)
        with serving(answer) as proxy:
            return b"".join(self.at(proxy.address, **options).chunks(self.blob, offset))


@pytest.fixture
def parcel(registry):
    return Parcel(registry)


def on(method, *numbers):
    """Return a test that holds for those requests of a method, counted from 0."""
    count = itertools.count()
    return lambda request: request.command == method and next(count) in numbers


def test_a_small_blob_takes_two_requests_and_a_large_one_is_read_once(parcel, registry):
    small = Parcel(registry, PART)
    assert small.upload(small.forward) == ["POST", "PUT"]
    assert parcel.upload(parcel.forward) == ["POST", *["PATCH"] * 5, "PUT"]
    assert parcel.offsets == [0] and not parcel.said


def test_an_upload_that_stalls_for_longer_than_a_connection_may_take(registry, monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_S", 0.1)
    monkeypatch.setattr(upload, "PART", 1 << 30)
    parcel = Parcel(registry, 12 << 20)  # more than the sockets' buffers hold

    def answer(request):
        threading.Event().wait(0.5 if request.command == "PUT" else 0)
        parcel.forward(request)

    assert parcel.upload(answer) == ["POST", "PUT"]


@pytest.mark.parametrize("fault", [503, 520, "reset"])
def test_an_upload_resumes_at_the_part_that_failed(parcel, fault):
    fails = on("PATCH", 2)

    def answer(request):
        if not fails(request):
            return parcel.forward(request)
        request.body()
        return request.reset() if fault == "reset" else request.reply(fault)

    assert parcel.upload(answer).count("POST") == 1
    assert parcel.offsets == [0, 2 * PART]


@pytest.mark.parametrize("tells", [True, False], ids=["tells its offset", "drops the session"])
def test_a_cut_inside_a_part(parcel, tells):
    """Distribution 2 drops a session whose address is stale, where 3 says how much it holds."""
    fails, stale = on("PATCH", 1), {}

    def answer(request):
        if fails(request):
            *_, headers = request.ask(parcel.registry, ["Content-Range"], request.body()[:1000])
            stale.update({request.path: dict(headers)["Location"]} if tells else {})
            return request.reset()
        request.path = stale.pop(request.path, request.path)
        return parcel.forward(request)

    parcel.upload(answer)
    assert parcel.offsets == [0, PART + 1000 if tells else 0]
    assert any("starts again" in each for each in parcel.said) != tells


def test_a_lost_last_answer_costs_no_second_upload(parcel):
    def answer(request):
        reply = request.ask(parcel.registry)
        return request.reset() if request.command == "PUT" else request.reply(*reply)

    assert parcel.upload(answer).count("POST") == 1


@pytest.mark.parametrize("way", [404, 405, 500, "drops later parts", "garbles parts"])
def test_a_registry_that_takes_no_parts_gets_one_request(parcel, way):
    def answer(request):
        if request.command != "PATCH":
            return parcel.forward(request)
        content = request.body()
        if way == "garbles parts":
            return parcel.forward(request, body=content[::-1])
        if way == "drops later parts":
            return request.reply(201, headers={"Range": f"0-{PART - 1}"})
        return request.reply(way)

    assert parcel.upload(answer)[-2:] == ["POST", "PUT"]
    assert any("cannot resume" in each for each in parcel.said)


@pytest.mark.parametrize("fault", [413, 416, "reset"])
def test_parts_shrink_to_what_gets_through(parcel, fault):
    def answer(request):
        if len(content := request.body()) <= PART // 3:
            return parcel.forward(request, body=content)
        return request.reset() if fault == "reset" else request.reply(fault)

    assert parcel.upload(answer).count("PATCH") == 1 + 17


@pytest.mark.parametrize(("largest", "parts"), [(PART // 2, 9), (0, 0)], ids=["GHCR", "ECR"])
def test_a_known_limit_is_kept_after_a_whole_upload_fails(parcel, monkeypatch, largest, parts):
    monkeypatch.setattr(hosts, "largest_part", lambda _: largest)
    fails = on("PUT", 0)

    def answer(request):
        content = request.body()
        return request.reply(504) if fails(request) else parcel.forward(request, body=content)

    methods = parcel.upload(answer)
    assert methods[:2] == ["POST", "PUT"] and methods.count("PATCH") == parts


@pytest.mark.parametrize("status", [307, 308])
def test_a_redirected_upload_is_sent_again_without_the_login(parcel, status):
    def answer(request):
        request.body()
        if "Authorization" not in request.headers:
            return request.reply(401, headers={"WWW-Authenticate": "Basic"})
        if request.command in ("PATCH", "PUT"):
            return request.reply(status, headers={"Location": f"//{other.address}{request.path}"})
        return parcel.forward(request, body=b"")

    with serving(parcel.forward) as other:
        parcel.upload(answer)
    assert other.seen and not any("Authorization" in headers for *_, headers in other.seen)


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_refused_mount_becomes_an_upload(parcel, status):
    def answer(request):
        return request.reply(status) if "mount=" in request.path else parcel.forward(request)

    assert parcel.upload(answer, Reference("any", "bases/private"))[-1] == "PUT"


def test_an_identity_token_asks_for_its_scopes_in_one_field(parcel, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    asked = []

    def answer(request):
        host = request.headers["Host"]
        auths = {host: {"identitytoken": "refresh", "auth": base64.b64encode(b"u:").decode()}}
        write_files(tmp_path, {"config.json": json.dumps({"auths": auths})})
        if request.path == "/token":
            asked.append(parse_qs(request.body().decode())["scope"])
            return request.reply(200, b'{"access_token": "t"}')
        if "Authorization" in request.headers:
            return parcel.forward(request)
        request.body()
        challenge = f'Bearer realm="http://{host}/token"'
        return request.reply(401, headers={"WWW-Authenticate": challenge})

    parcel.upload(answer, Reference("any", "bases/other"))
    assert asked[0] == [f"repository:{parcel.name}:pull,push repository:bases/other:pull"]


def test_a_source_that_fails_is_not_taken_for_the_network(parcel):
    def chunks(offset):
        yield parcel.content[:PART]
        raise OSError(5, "Input/output error")

    with pytest.raises(Failure, match=r"cannot read a layer.*Input/output"):
        parcel.at(parcel.registry, push=True).put_blob(parcel.blob, chunks, None)
    assert not parcel.said


def test_a_download_goes_on_while_it_advances(parcel, monkeypatch):
    monkeypatch.setenv("VLLM_IMAGES_RETRY_SECONDS", "0")

    def answer(request):
        request.reply(*request.ask(parcel.registry), cut_at=40_000)

    assert parcel.download(answer, offset=7) == parcel.content[7:]
    assert 0 < len(parcel.said) < 10  # and not a line for each of its 26 cuts


def test_a_download_outlasts_a_first_reset_an_outage_and_a_stall(parcel, monkeypatch):
    monkeypatch.setattr(transport, "STALL_S", 0.2)
    faults, over = iter(["reset", None, *[503] * 8, 520, "stall"]), threading.Event()
    given_up_by_the_server = []

    def answer(request):
        if (fault := next(faults, None)) == "stall":
            request.reply(*request.ask(parcel.registry), cut_at=100_000)
            return over.wait(10) or given_up_by_the_server.append(request.path)
        if fault == "reset":
            return request.reset()
        return request.reply(fault) if fault else parcel.forward(request)

    try:
        assert parcel.download(answer) == parcel.content
    finally:
        over.set()
    assert not list(faults) and given_up_by_the_server == []


def test_a_cache_that_is_slow_to_start_is_given_longer(parcel, monkeypatch):
    monkeypatch.setattr(transport, "STALL_S", 0.2)

    def answer(request):
        threading.Event().wait(0.4 * ("/blobs/" in request.path))
        parcel.forward(request)

    assert parcel.download(answer) == parcel.content


def test_an_optional_read_soon_gives_up_and_says_nothing(parcel, monkeypatch):
    monkeypatch.setenv("VLLM_IMAGES_RETRY_SECONDS", "60")
    monkeypatch.setattr(retries, "BRIEF_S", 0.05)
    with pytest.raises(Unreachable, match=r"503.* tries in [0-9] s"):
        parcel.download(lambda request: request.reply(503), is_essential=False)
    assert not parcel.said


def test_a_closed_port_is_not_waited_for(parcel):
    with pytest.raises(Unreachable, match=r"cannot reach .*refused$"):
        parcel.at(NOWHERE).has_blob(parcel.blob)
    assert not parcel.said


@pytest.mark.parametrize(
    ("stalls", "number"), [("GET", signal.SIGINT), ("PUT", signal.SIGTERM)], ids=["down", "up"]
)
def test_a_signal_ends_a_stalled_transfer(
    project, registry, published_base, tmp_path, stalls, number
):
    stalled, over = threading.Event(), threading.Event()

    def answer(request):
        if request.command == stalls == "PUT":
            stalled.set()
            return over.wait(60)
        status, content, headers = request.ask(registry)
        is_cut = request.command == stalls and len(content) > 100_000
        request.reply(status, content, headers, 50_000 if is_cut else None)
        if is_cut:
            stalled.set()
        return over.wait(60 * is_cut)

    env = os.environ | NO_ENGINE | {"VLLM_IMAGES_RETRY_SECONDS": "60"}
    env |= {"VLLM_IMAGES_CACHE": str(tmp_path / "cache")}
    with serving(answer) as proxy:
        project.recipe(base=published_base.replace(registry, proxy.address))
        command = [*TOOL, "build", "t", "--push", "--registry", proxy.address]
        process = subprocess.Popen(command, cwd=project.root, env=env, stderr=subprocess.PIPE)
        try:
            assert stalled.wait(60)
            eventually(lambda: stalls == "PUT" or list(tmp_path.glob("cache/*/.*.partial")))
            process.send_signal(number)
            _, log = process.communicate(timeout=20)  # while the socket is still stalled
        finally:
            process.kill()
            over.set()
    assert process.returncode == 128 + number and not re.search(b"Traceback|retrying", log)
    assert not list(tmp_path.glob("cache/*/.*.partial"))
    assert digest_of_tag(f"{registry}/{project.name}:t") is None


def test_an_upload_resumes_where_a_status_states_one_byte_too_many(parcel):
    """Quay does so."""
    fails = on("PATCH", 2)

    def answer(request):
        if fails(request):
            request.body()
            return request.reply(503)
        if request.command == "GET" and "/uploads/" in request.path:
            return request.reply(204, b"", {"Range": f"bytes=0-{2 * PART}"})
        return parcel.forward(request)

    assert parcel.upload(answer).count("POST") == 1
    assert parcel.offsets == [0, 2 * PART]
