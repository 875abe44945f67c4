"""Read what Docker and podman are set to trust of a registry."""

import ipaddress
import json
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from vllm_images.net import trust
from vllm_images.net.trust import TrustingAdapter, readable_files


def registry_adapter(registry: str, insecure: bool) -> TrustingAdapter:
    """Return an adapter with what Docker's and podman's certs.d hold for a registry."""
    folders = [home / "certs.d" / registry for home in (*_docker_homes(), *_podman_homes())]
    authorities, clients = (
        [path for folder in folders for path in readable_files(folder, pattern)]
        for pattern in ("*.crt", "*.cert")
    )
    # The engine's key is often root's alone, and the registry may not ask for it.
    client = next((each for each in clients if os.access(each.with_suffix(".key"), os.R_OK)), None)
    unverified = urlsplit(f"//{registry}").hostname if insecure else None
    return TrustingAdapter(authorities, client, unverified)


def is_insecure(registry: str) -> bool:
    """Tell whether Docker or podman is set to take this registry with no verified TLS."""
    return any(_covers(entry, registry) for entry in _insecure_entries())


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
        each
        for home in _podman_homes()
        for each in readable_files(home, "registries.conf.d/*.conf")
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
    return [trust.SYSTEM_CONFIG / "docker", _user_config() / "docker", Path.home() / ".docker"]


def _podman_homes() -> list[Path]:
    return [_user_config() / "containers", trust.SYSTEM_CONFIG / "containers"]


def _user_config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
