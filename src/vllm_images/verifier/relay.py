"""Pass `verify`'s requests to this container's server, which may have no network, and time them."""

import http.client
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..runtime import IMAGE_DIR
from ..runtime.serving import endpoint
from ..runtime.serving.configfile import ConfigFile
from ..runtime.serving.health import ask
from ..runtime.serving.launch import read_json

MARK = "vllm-images-relay: "
_TIMEOUT_S = 1800


def main(arguments: list[str]) -> None:
    with open(arguments[0], encoding="utf-8") as file:
        job = json.load(file)
    print(
        "\n"
        + MARK
        + json.dumps(relay(endpoint.load() or read_json("image.json", IMAGE_DIR)["flags"], job))
    )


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
