"""Whom the registry client trusts, and what it tells the user."""

import json
import ssl
import types
from unittest.mock import Mock

import certifi
import pytest

from tests.support.hub import MODEL, Hub
from tests.support.project import TOOL, need, run, write_files
from tests.support.servers import serving
from vllm_images import progress
from vllm_images.errors import BadInput, Unreachable
from vllm_images.net import retries, trust
from vllm_images.oci import endpoint, hosts
from vllm_images.oci.reference import Reference
from vllm_images.oci.transport import Transport

SCOPES = ["repository:team/images:pull"]
GHCR = Reference("ghcr.io", "team/images")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("server", "other"):
        run(
            *[need("openssl"), "req", "-x509", "-nodes", "-newkey", "ec", "-subj", f"/CN={name}"],
            *["-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "subjectAltName=IP:127.0.0.1"],
            *["-keyout", f"{name}.key", "-out", f"{name}.crt"],
            cwd=folder,
        )
    return folder


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """This stands for /etc and the home folder of a machine with no settings."""
    monkeypatch.setattr(trust, "SYSTEM_CONFIG", tmp_path / "etc")
    monkeypatch.setattr("vllm_images.oci.transport._endpoint", endpoint.Endpoint)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in (*trust._VARIABLES, "SSL_CERT_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("CONTAINERS_REGISTRIES_CONF", raising=False)
    monkeypatch.setattr(certifi, "where", lambda: str(tmp_path))
    trust._context.cache_clear()
    yield tmp_path
    trust._context.cache_clear()


@pytest.fixture
def private(keys):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(keys / "server.crt", keys / "server.key")
    with serving(lambda request: request.reply(200), tls) as server:
        server.tls = tls
        yield server


def connect(server):
    return Transport(Reference(server.address, "team/images")).connect()


def test_an_unknown_authority_is_refused_with_the_remedy(private):
    with pytest.raises(Unreachable, match=f"certificate.*certs.d/{private.address}/ca.crt"):
        connect(private)


@pytest.mark.parametrize("home", ["etc/docker", "etc/containers", ".config/containers", ".docker"])
def test_certs_d_is_trusted_for_its_own_registry(private, keys, machine, home):
    authority = (keys / "server.crt").read_bytes()
    write_files(machine / home / "certs.d", {"127.0.0.1:1/ca.crt": authority})
    with pytest.raises(Unreachable, match="certificate"):
        connect(private)
    write_files(machine / home / "certs.d", {f"{private.address}/ca.crt": authority})
    assert connect(private) == f"https://{private.address}"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
@pytest.mark.parametrize(("named", "public"), [("server", "other"), ("other", "server")])
def test_a_named_bundle_adds_to_the_public_one(private, keys, monkeypatch, variable, named, public):
    monkeypatch.setenv(variable, str(keys / f"{named}.crt"))
    monkeypatch.setattr(certifi, "where", lambda: str(keys / f"{public}.crt"))
    assert connect(private) == f"https://{private.address}"


def test_a_bundle_that_is_missing_is_named(private, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "/nonexistent.pem")
    with pytest.raises(BadInput, match=r"/nonexistent\.pem"):
        connect(private)


def test_a_client_certificate_is_presented(private, keys, machine):
    private.tls.verify_mode = ssl.CERT_REQUIRED
    private.tls.load_verify_locations(keys / "other.crt")
    names = {"ca.crt": "server.crt", "me.cert": "other.crt", "me.key": "other.key"}
    folder = machine / "etc/docker/certs.d" / private.address
    write_files(folder, {name: (keys / origin).read_bytes() for name, origin in names.items()})
    assert connect(private) == f"https://{private.address}"


@pytest.mark.parametrize("way", ["name", "network", "podman"])
def test_an_insecure_registry_may_lack_a_certificate_or_tls(private, machine, monkeypatch, way):
    monkeypatch.setattr(endpoint, "is_loopback", lambda url: False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(lambda request: request.reply(200)) as plain:
        with pytest.raises(Unreachable, match="insecure-registries"):
            connect(plain)
        listed = ["127.0.0.0/8"] if way == "network" else [private.address, plain.address]
        tables = "".join(f'[[registry]]\nlocation = "{each}"\ninsecure = true\n' for each in listed)
        docker = {"docker/daemon.json": json.dumps({"insecure-registries": listed})}
        write_files(
            machine / "etc", {"containers/registries.conf": tables} if way == "podman" else docker
        )
        assert connect(plain) == f"http://{plain.address}"
    assert connect(private) == f"https://{private.address}"


@pytest.mark.parametrize(
    ("location", "sent_to", "has_login"),
    [
        ("https://registry.test:443/u", "https://registry.test:443/u", True),
        ("https://Registry.Test/u", "https://Registry.Test/u", True),
        ("http://registry.test/u", "https://registry.test/u", True),
        ("https://registry.test:8443/u", "https://registry.test:8443/u", False),
        ("http://registry.test:5000/u", "http://registry.test:5000/u", False),
        ("https://storage.test/u", "https://storage.test/u", False),
    ],
)
def test_the_login_goes_to_the_registry_however_it_is_spelt(location, sent_to, has_login):
    http, sent = Transport(Reference("registry.test", "team/images")), []

    def request(method, url, timeout, headers, **_):
        sent.append((url, "Authorization" in headers))
        return types.SimpleNamespace(status_code=201, is_redirect=False)

    http.endpoint._root, http.endpoint.request = "https://registry.test", request
    http._authorization[tuple(SCOPES)] = "Bearer t"
    http.send("PUT", location, SCOPES)
    assert sent == [(sent_to, has_login)]


def test_a_denial_names_both_causes():
    with serving(lambda request: request.reply(403)) as server, pytest.raises(Unreachable) as error:
        Transport(Reference(server.address, "team/images")).send("GET", "/v2/x", SCOPES)
    assert "does not exist" in str(error.value) and "docker login" in str(error.value)
    assert "private, as every new package is" in hosts.why_denied(GHCR, True, pushes=False)
    assert "Manage Actions access" in hosts.why_denied(GHCR, True, pushes=True)


def test_the_limits_of_hosted_registries():
    assert hosts.largest_part("ghcr.io") == 4 << 20
    for name in ("123456789012.dkr.ecr.us-east-1.amazonaws.com", "us-docker.pkg.dev", "eu.gcr.io"):
        assert hosts.largest_part(name) == 0
    assert hosts.largest_part("nvcr.io") is None
    assert "10 minutes" in hosts.upload_limits("ghcr.io")[0].text
    assert "80 Mbit/s" in hosts.upload_limits("ghcr.io", 6 * 10**9)[0].text
    assert hosts.upload_limits("ghcr.io", 11 * 10**9)[0].level == "warning"
    assert not hosts.upload_limits("ghcr.io", 10**6) + hosts.upload_limits("nvcr.io", 10**11)


def test_a_push_that_would_lock_the_workflow_out_is_warned_of():
    assert not hosts.unconnected(GHCR, "https://github.com/Team/images")
    assert not hosts.unconnected(GHCR._replace(registry="quay.io"), "")
    for source in ("", "https://github.com/team-b/images", "https://gitlab.com/team/images"):
        assert "source: https://github.com/team/" in hosts.unconnected(GHCR, source)[0].text


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(retries, "time", clock)
    monkeypatch.setattr(retries, "sleep", lambda pause: setattr(clock, "now", clock.now + pause))
    return clock


def test_patience_lasts_a_minute_from_the_last_progress(clock, monkeypatch):
    monkeypatch.delenv("VLLM_IMAGES_RETRY_SECONDS")
    waiting, fault = retries.RetryPolicy(progress.SILENT), retries.TransientError("down")
    while clock.now < 50:
        waiting.wait(fault)
    waiting.wait(fault, advanced=True)
    since = clock.now
    with pytest.raises(Unreachable, match="gave up after"):
        for _ in range(100):
            waiting.wait(fault)
    assert clock.now - since == 60


def test_a_log_has_the_bytes_rate_and_time_left_of_a_long_transfer(clock, capsys):
    reporter = progress.StderrReporter()
    for clock.now, megabytes in ((0, 0), (5, 50), (20, 200), (21, 100), (41, 500), (45, 4000)):
        reporter.transfer("layer", megabytes * 10**6, 4 * 10**9)
    assert capsys.readouterr().err.splitlines() == [
        "layer: 4000.0 MB",
        "layer: 200 of 4000 MB, 10.0 MB/s, 6 min 20 s left",
        "layer: 500 of 4000 MB, 20.0 MB/s, 2 min 55 s left",
        "layer: all 4000 MB",
    ]


def test_a_line_is_written_whole_so_that_threads_cannot_mix_theirs(monkeypatch):
    monkeypatch.setattr("sys.stderr", stderr := Mock())
    progress.StderrReporter().say("one")
    assert stderr.write.call_args_list[0].args == ("one\n",)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_check_and_download_trust_the_same_private_hub(project, keys, tmp_path, variable):
    tls, hub = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Hub()
    tls.load_cert_chain(keys / "server.crt", keys / "server.key")
    hub.add("org/model", MODEL)
    project.recipe()
    with serving(hub, tls) as server:
        hub.url, hub.seen = f"https://{server.address}", server.seen
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        download = [*TOOL, "download", "t", "--model-cache", tmp_path / "models"]
        run(*download, env=env, cwd=project.root, code=3)
        env[variable] = str(keys / "server.crt")
        assert run(*download, env=env, cwd=project.root).stdout.startswith("fetched")
