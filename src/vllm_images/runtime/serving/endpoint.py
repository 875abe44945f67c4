"""The launcher notes here where this container's server listens, for the health check."""

from __future__ import annotations

import json
import os

from .argv import SPECULATIVE
from .environment import SCRATCH_FOLDERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

DEFAULT_PORT = 8000
_ADDRESS_FLAGS = ("host", "port", "uds", "ssl-certfile", "headless")


def save(flags: Mapping[str, Any], from_file: Mapping[str, Any]) -> None:
    endpoint = {
        name: given[name]
        for given in (from_file, flags)
        for name in _ADDRESS_FLAGS
        if name in given
    }
    endpoint["speculates"] = SPECULATIVE in flags or SPECULATIVE in from_file
    for path in _places():
        try:
            handle = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o644)
            with open(handle, "w", encoding="utf-8") as file:
                file.write(json.dumps(endpoint))
        except OSError:
            continue
        return


def load() -> dict[str, Any] | None:
    for path in _places():
        if os.path.isfile(path):
            with open(path, encoding="utf-8") as file:
                return dict(json.loads(file.read()))
    return None


def _places() -> list[str]:
    # Containers may share these folders (--ipc host), but never a mount namespace.
    namespace = os.stat("/proc/self/ns/mnt").st_ino if os.path.exists("/proc/self/ns/mnt") else 0
    return [f"{folder}/vllm-images-{namespace}.json" for folder in SCRATCH_FOLDERS]
