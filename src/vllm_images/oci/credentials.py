"""Find logins in Docker's config.json and its credential helpers."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm_images.errors import BadInput, Unreachable
from vllm_images.oci.reference import DOCKER_HUB

IDENTITY_TOKEN = "<token>"  # the user name that marks a secret as a refresh token
_HUB_KEY = "https://index.docker.io/v1/"


@dataclass(frozen=True)
class Login:
    user: str
    secret: str = field(repr=False)


def find_login(registry: str) -> Login | None:
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
    if not path.is_file():
        return None
    try:
        return _login(json.loads(path.read_bytes().strip() or b"{}"), registry)
    except (ValueError, AttributeError, KeyError):
        raise BadInput(f"{path} or its credential helper gave something unreadable") from None


def _login(config: dict[str, Any], registry: str) -> Login | None:
    key = _HUB_KEY if registry == DOCKER_HUB else registry
    helpers = config.get("credHelpers", {})
    helper = helpers.get(key) or helpers.get(registry) or config.get("credsStore")
    if helper and (login := _ask_helper(f"docker-credential-{helper}", key)):
        return login
    for address, entry in config.get("auths", {}).items():
        if address == key or address.rpartition("://")[2].partition("/")[0] == registry:
            if entry.get("identitytoken"):
                return Login(IDENTITY_TOKEN, entry["identitytoken"])
            if entry.get("auth"):
                user, _, secret = base64.b64decode(entry["auth"]).decode().partition(":")
                return Login(user, secret)
            if entry.get("username"):
                return Login(entry["username"], entry.get("password", ""))
    return None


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
