"""Find logins in Docker's config.json, podman's auth.json, and their credential helpers."""

import base64
import json
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm_images.errors import BadInput, Unreachable
from vllm_images.oci.reference import DOCKER_HUB, Reference

IDENTITY_TOKEN = "<token>"  # the user name that marks a secret as a refresh token
_HUB_KEY = "https://index.docker.io/v1/"


@dataclass(frozen=True)
class Login:
    user: str
    secret: str = field(repr=False)


def find_login(reference: Reference) -> Login | None:
    for path in filter(os.path.isfile, _files()):
        try:
            if login := _login(json.loads(path.read_bytes().strip() or b"{}"), reference):
                return login
        except (ValueError, AttributeError, KeyError):
            raise BadInput(
                f"cannot read the registry login from {path} or its credential helper; run "
                "`docker login` again"
            ) from None
    return None


def _files() -> list[Path]:
    """Return Docker's file, then podman's in the order in which podman reads them."""
    env, home = os.environ.get, Path.home()
    runtime = env("XDG_RUNTIME_DIR") and f"{env('XDG_RUNTIME_DIR')}/containers"
    return [
        Path(env("DOCKER_CONFIG") or home / ".docker", "config.json"),
        Path(
            env("REGISTRY_AUTH_FILE")
            or Path(runtime or f"/run/containers/{os.getuid()}", "auth.json")
        ),
        Path(env("XDG_CONFIG_HOME") or home / ".config", "containers/auth.json"),
    ]


def _login(config: dict[str, Any], reference: Reference) -> Login | None:
    key = _HUB_KEY if reference.registry == DOCKER_HUB else reference.registry
    helpers = config.get("credHelpers", {})
    helper = helpers.get(key) or helpers.get(reference.registry) or config.get("credsStore")
    if helper and (login := _ask_helper(f"docker-credential-{helper}", key)):
        return login
    entries = [(_scope(address), entry) for address, entry in config.get("auths", {}).items()]
    for scope, entry in sorted(entries, key=lambda each: -len(each[0])):
        if f"{reference.name}/".startswith(f"{scope}/"):
            if entry.get("identitytoken"):
                return Login(IDENTITY_TOKEN, entry["identitytoken"])
            if entry.get("auth"):
                user, _, secret = base64.b64decode(entry["auth"]).decode().partition(":")
                return Login(user, secret)
            if entry.get("username"):
                return Login(entry["username"], entry.get("password", ""))
    return None


def _scope(address: str) -> str:
    """Return what a key covers. A URL stands for its host, and podman's keys may name a team."""
    if address == _HUB_KEY:
        return DOCKER_HUB
    _, is_url, rest = address.rpartition("://")
    return rest.partition("/")[0] if is_url else re.sub(r"(/v[12])?/?$", "", rest)


def _ask_helper(program: str, key: str) -> Login | None:
    try:
        done = subprocess.run(
            [program, "get"], input=key, capture_output=True, text=True, timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unreachable(f"Docker's config names {program}, which did not run: {error}") from None
    if done.returncode:
        return None
    answer = json.loads(done.stdout)
    return Login(answer["Username"], answer["Secret"]) if answer["Secret"] else None
