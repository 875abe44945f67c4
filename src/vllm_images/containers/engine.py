"""Drive Docker or podman by the SDK's low-level API, which does not hide failures in a stream."""

import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import docker
import docker.errors
import requests
import urllib3

from vllm_images.containers.events import failure_in, follow
from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure, NotFound, Unreachable
from vllm_images.net.retries import root_cause
from vllm_images.oci.archive import archive_chunks
from vllm_images.oci.credentials import IDENTITY_TOKEN, find_login
from vllm_images.oci.hosts import upload_limits
from vllm_images.oci.image import Image
from vllm_images.oci.reference import DOCKER_HUB, Reference, normal_platform
from vllm_images.progress import Reporter

_QEMU_NAMES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
_CONNECT_TIMEOUT_S = 20
_WORK_TIMEOUT_S = 3600  # the SDK's 60 s would end a large push or export


class Engine:
    def __init__(self) -> None:
        self.api, self._address = connect()

    @contextmanager
    def talking(self, doing: str = "") -> Iterator[None]:
        try:
            yield
        except docker.errors.APIError as error:
            refused = f"could not {doing}" if doing else "refused"
            kind = NotFound if doing and error.status_code == 404 else Unreachable
            raise kind(f"the engine {refused}: {error.explanation}") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise Unreachable(
                f"the connection to the Docker engine was lost: {root_cause(error)}"
            ) from None

    @property
    def is_local(self) -> bool:
        return str(self.api.base_url).startswith("http+docker://localhost")

    @property
    def host(self) -> str:
        """Return the name under which this machine reaches the engine's published ports."""
        return (not self.is_local and urlsplit(self._address or "").hostname) or "localhost"

    @property
    def is_rootless(self) -> bool:
        return "name=rootless" in (self._info.get("SecurityOptions") or ())

    @property
    def has_selinux(self) -> bool:
        return "name=selinux" in (self._info.get("SecurityOptions") or ())

    def free_name(self, usual: str) -> str:
        """Return a name that no container has. One that has stopped keeps its name, and its log."""
        with self.talking():
            held = self.api.containers(all=True, filters={"name": usual})
        taken = {name.lstrip("/") for each in held for name in each["Names"]}
        names = (f"{usual}-{number}" for number in itertools.count(2))
        return next(name for name in itertools.chain([usual], names) if name not in taken)

    @cached_property
    def is_podman(self) -> bool:
        with self.talking():
            return any(
                "Podman" in each["Name"] for each in self.api.version().get("Components", ())
            )

    @property
    def has_containerd_store(self) -> bool:
        return "io.containerd.snapshotter" in str(self._info.get("DriverStatus"))

    @property
    def knows_origins(self) -> bool:
        """Tell whether only an image from a registry has a digest here. Elsewhere every tag has."""
        return not (self.is_podman or self.has_containerd_store)

    def can_run(self, platform: str) -> bool:
        is_native = normal_platform(self._info["Architecture"]) == platform
        handler = f"qemu-{_QEMU_NAMES.get(platform, platform.partition('/')[2])}"
        is_emulated = self.is_local and Path("/proc/sys/fs/binfmt_misc", handler).exists()
        return is_native or is_emulated or "Desktop" in self._info["OperatingSystem"]

    def has_bridge(self) -> bool:
        with self.talking():
            return any(network["Name"] == "bridge" for network in self.api.networks())

    def client(self) -> list[str]:
        """Return the start of a command line that reaches this same engine."""
        if self.is_podman and self._address and shutil.which("podman"):
            return ["podman", "--url", self._address]
        if shutil.which("docker"):
            return [
                "docker",
                *(["--host", self._address] if self.is_podman and self._address else []),
            ]
        raise Unreachable(
            f"the {'podman' if self.is_podman else 'docker'} command is not installed"
        )

    def find(self, name: str) -> LocalImage | None:
        if re.fullmatch(r"(sha256:)?[0-9a-f]{12,64}", name):
            return self.inspect(name)
        # In full, as podman would take a short name for any registry's image that ends in it.
        reference = Reference.parse(name)
        found = self.inspect(str(reference._replace(tag=None) if reference.digest else reference))
        if found is None and reference.registry == DOCKER_HUB and self.is_podman:
            # This is what podman's own commands make of a name with no host.
            return self.find(
                f"localhost/{str(reference).partition('/')[2].removeprefix('library/')}"
            )
        return found

    def find_copy(self, image: Image, name: str | None) -> LocalImage | None:
        """Find an image by the id that each store gives it: its config's, manifest's or index's."""
        by_id = self.inspect(image.config_blob.digest) or self.inspect(image.digest)
        found = by_id or (self.find(name) if name else None)
        return found if found and (by_id or found.fingerprint == image.fingerprint) else None

    def find_by_fingerprint(self, fingerprint: str) -> LocalImage | None:
        with self.talking():
            held = map(self.inspect, self.api.images(quiet=True))
        return next((each for each in held if each and each.fingerprint == fingerprint), None)

    def inspect(self, name_or_id: str) -> LocalImage | None:
        with self.talking(), suppress(docker.errors.NotFound):
            return LocalImage(self, name_or_id, self.api.inspect_image(name_or_id))
        return None

    def untag(self, tags: Iterable[str]) -> None:
        """Remove those of these tags that exist, and each image that then has no name."""
        for tag in tags:
            with self.talking(), suppress(docker.errors.APIError):
                self.api.remove_image(tag)

    def pull(self, reference: Reference, platform: str | None, reporter: Reporter) -> LocalImage:
        options = _transfer_options(reference)
        with self.talking(doing := f"pull {reference}"):
            events = self.api.pull(reference.name, reference.version, platform=platform, **options)
            done = follow(events, doing, reporter)
        # Docker ends with the digest, and podman with the id. Without either, this may be stale.
        if pulled := self.find(str(reference)):
            for event in done:
                if (
                    event.get("status", "").startswith("Digest: ")
                    or event.get("id") == pulled.id[7:19]
                ):
                    return pulled
        raise Unreachable(f"the engine did not finish pulling {reference}")

    def push(self, reference: Reference, reporter: Reporter) -> str:
        reporter.tell(upload_limits(reference.registry))
        with self.talking(doing := f"push {reference}"):
            events = self.api.push(reference.name, reference.tag, **_transfer_options(reference))
            done = follow(events, doing, reporter)
        for event in done:
            if digest := re.search(r"digest: (sha256:\w+)", event.get("status", "")):
                return digest[1]
        raise Unreachable(f"the engine did not finish pushing {reference}")

    def load(self, image: Image, reporter: Reporter, held: int = 0) -> LocalImage:
        """Load an image with no tag, as the stores disagree on what an archive's tags mean.

        The first `held` layers are not sent, as the engine has them.
        """
        chunks = archive_chunks(image, [], reporter, held)
        with self.talking("load the image"):
            events = list(self.api.load_image(chunks, quiet=True))
        # Later containerd stores report a failed unpack only as text, after "Loaded image".
        said = re.findall(r"Error unpacking image .*", "".join(e.get("stream", "") for e in events))
        loaded = self.find_copy(image, None)
        if failures := [*said, *filter(None, map(failure_in, events))]:
            if loaded:
                loaded.discard()
            raise Failure(f"the engine could not load the image: {failures[0]}")
        if loaded is None:
            raise Failure("the image was loaded into the engine, but the engine does not list it")
        return loaded

    @cached_property
    def _info(self) -> dict[str, Any]:
        with self.talking():
            return dict(self.api.info())


def _transfer_options(reference: Reference) -> dict[str, Any]:
    login, auth = find_login(reference), {}
    if login and login.user == IDENTITY_TOKEN:
        auth = {"identitytoken": login.secret}
    elif login:
        auth = {"username": login.user, "password": login.secret}
    return {"stream": True, "decode": True, "auth_config": auth}


def connect() -> tuple[docker.APIClient, str | None]:
    """Return a client and its address, which is None where Docker's own settings chose it."""
    address = os.environ.get("DOCKER_HOST") or None
    try:
        api = docker.from_env(timeout=_CONNECT_TIMEOUT_S).api
    except docker.errors.DockerException as error:
        if address or not (found := _podman()):
            raise Unreachable(_why_not(error, address)) from None
        api, address = found
    api.timeout = _WORK_TIMEOUT_S
    api.hooks["response"].append(_raise_podman_failure)
    return api, address


def _podman() -> tuple[docker.APIClient, str] | None:
    folder = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    usual = [f"unix://{each}/podman/podman.sock" for each in (folder, "/run")]
    for address in [named] if (named := os.environ.get("CONTAINER_HOST")) else usual:
        with suppress(docker.errors.DockerException):
            return docker.APIClient(address, timeout=_CONNECT_TIMEOUT_S), address
    return None


def _raise_podman_failure(response: requests.Response, **_: object) -> None:
    """Raise a failed push, which podman answers in a form that makes the SDK crash."""
    if not response.ok and b'"errorDetail"' in response.content:
        raise docker.errors.APIError(response.reason, response, failure_in(response.json()))


def _why_not(error: Exception, address: str | None) -> str:
    place, cause = address or "its usual socket", root_cause(error)
    if "Permission denied" in cause:
        remedy = "join the docker group, or use rootless Docker"
        return f"no permission to use the Docker engine at {place}; {remedy}"
    remedy = "start one, or set DOCKER_HOST"
    if shutil.which("podman"):
        remedy += (
            f"; for podman, run `systemctl{' --user' * bool(os.getuid())} start podman.socket`"
        )
    return f"no Docker engine answers at {place} ({cause}); {remedy}"
