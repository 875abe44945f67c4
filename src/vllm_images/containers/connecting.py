"""Find an engine that answers: Docker's, or else podman's socket."""

import os
import shutil
from contextlib import suppress

import docker
import docker.errors
import requests

from vllm_images.containers.events import failure_in
from vllm_images.errors import Unreachable
from vllm_images.net.retries import root_cause

_CONNECT_TIMEOUT_S = 20
_WORK_TIMEOUT_S = 3600  # the SDK's 60 s would end a large push or export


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
