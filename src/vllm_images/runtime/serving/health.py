"""/opt/vllm-images/health asks this container's own server, wherever it listens."""

import http.client
import json
import os
import re
import socket
import sys
from typing import Any

from . import endpoint
from .launch import read_json

# Repetitive, so that even an n-gram drafter has something to get right.
REPETITIVE = "Repeat the line.\n" + "one two three four five six seven eight nine ten\n" * 6
_COUNTERS = {"drafted": "num_draft_tokens", "accepted": "num_accepted_tokens"}


def main(arguments: list[str]) -> int:
    """Exit 0 if healthy. With `generate`, also complete a prompt and print the outcome as JSON."""
    where = endpoint.load() or read_json("image.json")["flags"]
    try:
        if arguments == ["generate"]:  # as the first release's `verify` asks
            print(json.dumps(_generate(where)))
        elif not where.get("headless"):  # a headless rank has no HTTP server
            _request(where, "/health", timeout=8)
    except (OSError, http.client.HTTPException) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _generate(where: dict[str, Any]) -> dict[str, Any]:
    model = json.loads(_request(where, "/v1/models"))["data"][0]["id"]
    body = {"model": model, "prompt": REPETITIVE, "max_tokens": 48, "temperature": 0}
    text = json.loads(_request(where, "/v1/completions", body))["choices"][0]["text"]
    metrics = _request(where, "/metrics")
    outcome = {"text": text, "speculates": where.get("speculates", False)}
    for key, counter in _COUNTERS.items():
        samples = re.findall(rf"(?m)^vllm:spec_decode_{counter}_total(?:\{{.*\}})? (\S+)", metrics)
        outcome[key] = int(sum(map(float, samples)))
    return outcome


def _request(where: dict[str, Any], path: str, body: object = None, timeout: int = 600) -> str:
    status, text = ask(where, path, body, os.environ.get("VLLM_API_KEY"), timeout)
    if status != 200:
        raise OSError(f"{path} answered {status}: {text[:500]}")
    return text


def ask(
    where: dict[str, Any], path: str, body: object, key: str | None, timeout: int
) -> tuple[int, str]:
    """Return the status and the text of the server's answer."""
    host = where.get("host") or "0.0.0.0"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    port = int(where.get("port", endpoint.DEFAULT_PORT))
    connection = http.client.HTTPConnection(host, port, timeout)
    if where.get("uds"):
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        connection.sock.connect(where["uds"])
    elif where.get("ssl-certfile"):
        import ssl

        context = ssl._create_unverified_context()  # the certificate names the public host
        connection = http.client.HTTPSConnection(host, port, timeout=timeout, context=context)
    headers = {"Content-Type": "application/json"}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    try:
        content = json.dumps(body) if body else None
        connection.request("POST" if body else "GET", path, content, headers)
        response = connection.getresponse()
        return response.status, response.read().decode("utf-8", "replace")
    finally:
        connection.close()
