"""Work out whom TLS trusts. What a user names is added to the usual authorities."""

import functools
import ipaddress
import json
import os
import socket
import ssl
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3

from vllm_images.errors import BadInput

SYSTEM_CONFIG = Path("/etc")
_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_loading = threading.Lock()


class TrustingAdapter(requests.adapters.HTTPAdapter):
    """This adapter takes its trust from here. In requests, one bundle replaces all others."""

    def __init__(
        self,
        authorities: Sequence[Path] = (),
        client: Path | None = None,
        unverified: str | None = None,
    ) -> None:
        """`client` is a certificate with its key beside it, and `unverified` is a host's name."""
        super().__init__(pool_maxsize=32)
        self.authorities = (*_named_authorities(), *authorities)
        self.client = client
        self.unverified = unverified

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, True)
        if host["scheme"] != "https":
            return host, {}
        with _loading:
            context = _context(self.authorities, self.client, host["host"] != self.unverified)
        return host, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Do nothing, as the context holds it all."""


def registry_adapter(registry: str, insecure: bool) -> TrustingAdapter:
    """Return an adapter with what Docker's and podman's certs.d hold for a registry."""
    folders = [home / "certs.d" / registry for home in (*_docker_homes(), *_podman_homes())]
    authorities, clients = (
        [path for folder in folders for path in _listed(folder, pattern)]
        for pattern in ("*.crt", "*.cert")
    )
    # The engine's key is often root's alone, and the registry may not ask for it.
    client = next((each for each in clients if os.access(each.with_suffix(".key"), os.R_OK)), None)
    unverified = urlsplit(f"//{registry}").hostname if insecure else None
    return TrustingAdapter(authorities, client, unverified)


def is_insecure(registry: str) -> bool:
    """Tell whether Docker or podman is set to take this registry with no verified TLS."""
    return any(_covers(entry, registry) for entry in _insecure_entries())


@functools.cache
def _context(authorities: Sequence[Path], client: Path | None, verifies: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in the engines, any certificate that the user names is enough, be it a root or not.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    try:
        for path in (*_usual_authorities(), *authorities) if verifies else ():
            context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
        if client:
            path = client
            context.load_cert_chain(client, client.with_suffix(".key"), password="")
    except OSError as error:
        raise BadInput(f"cannot use the certificates in {path}: {error.strerror}") from None
    return context


def _usual_authorities() -> list[Path]:
    """Return the bundle that comes with requests, and the system's authorities."""
    import certifi

    paths = ssl.get_default_verify_paths()
    folders = [Path(paths.openssl_capath), SYSTEM_CONFIG / "ssl/certs"]
    bundles = [Path(paths.openssl_cafile), SYSTEM_CONFIG / "pki/tls/certs/ca-bundle.crt"]
    # A folder of hashed names is read on demand, while a bundle is slow to parse.
    system = [each for each in folders if _listed(each, "*.0")]
    return [Path(certifi.where()), *(system or filter(os.path.isfile, bundles))]


def _named_authorities() -> list[Path]:
    folders = filter(os.path.isdir, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep))
    files = filter(None, map(os.environ.get, _VARIABLES))
    return [Path(each) for each in dict.fromkeys([*files, *folders])]


def _insecure_entries() -> Iterator[str]:
    """A file that cannot be read allows nothing, and is the engine's to complain of."""
    unreadable = (OSError, ValueError, TypeError, AttributeError)
    for home in _docker_homes():
        with suppress(*unreadable):
            settings = json.loads((home / "daemon.json").read_bytes())
            yield from map(str, settings.get("insecure-registries", ()))
    named = os.environ.get("CONTAINERS_REGISTRIES_CONF")
    mains = [Path(named)] if named else [home / "registries.conf" for home in _podman_homes()]
    files = list(filter(os.path.isfile, mains))[:1]
    files += [
        each for home in _podman_homes() for each in _listed(home, "registries.conf.d/*.conf")
    ]
    for path in files:
        import tomllib

        with suppress(*unreadable):
            for table in tomllib.loads(path.read_text("utf-8")).get("registry", ()):
                if table.get("insecure") is True:
                    yield str(table.get("location") or table.get("prefix"))


def _covers(entry: str, registry: str) -> bool:
    entry = entry.removeprefix("http://").removeprefix("https://").rstrip("/")
    if entry == registry or "/" not in entry:
        return entry == registry
    try:
        network = ipaddress.ip_network(entry, strict=False)
        found = socket.getaddrinfo(urlsplit(f"//{registry}").hostname, None)
        return any(ipaddress.ip_address(address[0]) in network for *_, address in found)
    except (ValueError, OSError):
        return False


def _docker_homes() -> list[Path]:
    """Return where the system's, a rootless and Docker Desktop's engine keep their settings."""
    return [SYSTEM_CONFIG / "docker", _user_config() / "docker", Path.home() / ".docker"]


def _podman_homes() -> list[Path]:
    return [_user_config() / "containers", SYSTEM_CONFIG / "containers"]


def _user_config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _listed(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(each for each in folder.glob(pattern) if os.access(each, os.R_OK))
    except OSError:
        return []
