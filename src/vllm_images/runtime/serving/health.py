"""/opt/vllm-images/health asks this container's own server, wherever it listens."""

import http.client
import json
import os
import socket
import sys
from typing import Any

from .. import IMAGE_DIR
from . import endpoint
from .launch import read_json

_TIMEOUT_S = 8


def main(_: list[str]) -> int:
    """Exit 0 if healthy."""
    if not (where := endpoint.load()) and _is_launching():
        return 1  # or another server on the baked port might answer
    where = where or read_json("image.json")["flags"]
    if where.get("headless"):  # a headless rank has no HTTP server
        return 0
    try:
        status, text = ask(where, "/health", None, os.environ.get("VLLM_API_KEY"), _TIMEOUT_S)
        if status != 200:
            raise OSError(f"/health answered {status}: {text[:500]}")
    except (OSError, http.client.HTTPException) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _is_launching() -> bool:
    with open("/proc/1/cmdline", "rb") as file:
        return f"{IMAGE_DIR}/serve".encode() in file.read().split(b"\0")[1:3]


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
