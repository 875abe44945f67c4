"""Pass `verify`'s requests to this container's server, which may have no network, and time them.

`verify` brings its own copy of the runtime, so this also runs in the images of earlier releases.
"""

import http.client
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import IMAGE_DIR
from . import endpoint
from .configfile import ConfigFile
from .health import ask

MARK = "vllm-images-relay: "
_TIMEOUT_S = 1800


def main(job_file: str) -> None:
    print("\n" + MARK + json.dumps(relay(endpoint.load() or _baked_flags(), _read(job_file))))


def relay(where: dict[str, Any], job: dict[str, Any]) -> dict[str, Any]:
    """Return each status and text, and the time that all took. Status 0 means no answer."""
    key = _key(job["config"])

    def send(request: list[Any]) -> tuple[int, str]:
        try:
            return ask(where, request[0], request[1], key, _TIMEOUT_S)
        except (OSError, http.client.HTTPException) as error:
            return 0, str(error)

    with ThreadPoolExecutor(job["concurrency"]) as pool:
        start = time.monotonic()
        replies = list(pool.map(send, job["requests"]))
        seconds = time.monotonic() - start
    return {"replies": replies, "seconds": seconds, "speculates": where.get("speculates", False)}


def _key(config: str | None) -> str | None:
    """Prefer a --config file's key to the variable, as vLLM does."""
    keys = ConfigFile(config).get("api-key") if config else None
    first = keys[0] if keys and isinstance(keys, list) else keys
    return str(first) if first else os.environ.get("VLLM_API_KEY")


def _baked_flags() -> dict[str, Any]:
    return dict(_read(f"{IMAGE_DIR}/image.json")["flags"])


def _read(path: str) -> dict[str, Any]:
    with open(path, encoding="utf-8") as file:
        return dict(json.load(file))
