"""Drive an engine by the SDK's low-level API, which does not hide failures inside a stream."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
import docker.errors
import requests
import urllib3

from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure, NotFound, Unreachable
from vllm_images.oci.credentials import IDENTITY_TOKEN, find_login
from vllm_images.oci.reference import Reference, normal_platform
from vllm_images.oci.transport import root_cause
from vllm_images.progress import SILENT, Reporter

_CONNECT_TIMEOUT_S = 20
_WORK_TIMEOUT_S = 3600  # the SDK's 60 s would end a large push or export
_QEMU_NAMES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
Event = dict[str, Any]


class Engine:
    def __init__(self) -> None:
        try:
            self.api = docker.from_env(timeout=_CONNECT_TIMEOUT_S).api
        except docker.errors.DockerException as error:
            raise Unreachable(_why_not(error)) from None
        self.api.timeout = _WORK_TIMEOUT_S

    @contextmanager
    def talking(self) -> Iterator[None]:
        try:
            yield
        except docker.errors.APIError as error:
            raise Unreachable(f"the Docker engine refused: {error.explanation}") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise Unreachable(f"lost the Docker engine: {root_cause(error)}") from None

    @property
    def is_local(self) -> bool:
        return str(self.api.base_url).startswith("http+docker://localhost")

    def can_run(self, platform: str) -> bool:
        with self.talking():
            info = self.api.info()
        if (
            normal_platform(info["Architecture"]) == platform
            or "Desktop" in info["OperatingSystem"]
        ):
            return True
        handler = f"qemu-{_QEMU_NAMES.get(platform, platform.partition('/')[2])}"
        return self.is_local and Path("/proc/sys/fs/binfmt_misc", handler).exists()

    def has_bridge(self) -> bool:
        with self.talking():
            return any(network["Name"] == "bridge" for network in self.api.networks())

    def find(self, name: str) -> LocalImage | None:
        reference = Reference.parse(name)
        return self.inspect(str(reference._replace(tag=None)) if reference.digest else name)

    def inspect(self, name_or_id: str) -> LocalImage | None:
        with self.talking(), suppress(docker.errors.NotFound):
            return LocalImage(self, self.api.inspect_image(name_or_id))
        return None

    def pull(self, reference: Reference, platform: str | None, reporter: Reporter) -> LocalImage:
        with self.talking():
            try:
                events = self.api.pull(
                    reference.name,
                    reference.version,
                    stream=True,
                    decode=True,
                    platform=platform,
                    auth_config=_login(reference),
                )
            except docker.errors.NotFound as error:
                raise NotFound(f"no such image: {reference} ({error.explanation})") from None
            done = _follow(events, f"pull {reference}", reporter)
        pulled = self.find(str(reference))
        # Without this line from the engine, the local image could be a stale one.
        if not pulled or not any(each.get("status", "").startswith("Digest: ") for each in done):
            raise Unreachable(f"the engine did not finish pulling {reference}")
        return pulled

    def push(self, reference: Reference, reporter: Reporter) -> str:
        with self.talking():
            events = self.api.push(
                reference.name,
                reference.tag,
                stream=True,
                decode=True,
                auth_config=_login(reference),
            )
            done = _follow(events, f"push {reference}", reporter)
        for event in done:
            if digest := re.search(r"digest: (sha256:\w+)", event.get("status", "")):
                return digest[1]
        raise Unreachable(f"the engine did not finish pushing {reference}")

    def load(self, archive: Iterable[bytes]) -> LocalImage:
        with self.talking():
            events = _follow(self.api.load_image(archive, quiet=True), "load the image", SILENT)
        for event in events:
            said = event.get("stream", "")
            if said.startswith("Loaded image") and (loaded := self.inspect(said.split()[-1])):
                return loaded
        raise Failure("the engine did not say that it loaded the image")


def _follow(events: Iterable[Event], doing: str, reporter: Reporter) -> list[Event]:
    """Report the progress, and return the other events."""
    kept = []
    for event in events:
        if message := failure_in(event):
            raise Unreachable(f"the engine could not {doing}: {message}")
        detail = event.get("progressDetail") or {}
        if detail.get("total"):
            reporter.transfer(
                f"{event['status'].lower()} {event['id']}", detail["current"], detail["total"]
            )
        else:
            kept.append(event)
    return kept


def failure_in(event: Event) -> str | None:
    return (event.get("errorDetail") or {}).get("message") or event.get("error")


def _login(reference: Reference) -> dict[str, str]:
    login = find_login(reference.registry)
    if login and login.user == IDENTITY_TOKEN:
        return {"identitytoken": login.secret}
    return {"username": login.user, "password": login.secret} if login else {}


def _why_not(error: Exception) -> str:
    place, cause = os.environ.get("DOCKER_HOST") or "its usual socket", root_cause(error)
    if "Permission denied" in cause:
        return (
            f"no permission to use the Docker engine at {place}; join the docker group, or "
            "use rootless Docker"
        )
    return f"no Docker engine answers at {place} ({cause}); start one, or set DOCKER_HOST"
