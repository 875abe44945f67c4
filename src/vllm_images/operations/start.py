"""Start a container in the background, and if asked, wait until its server is healthy."""

import errno
import shlex
import socket
from dataclasses import dataclass
from typing import Unpack

from vllm_images.containers.engine import Engine
from vllm_images.containers.server import LAST_LINES, ServerContainer
from vllm_images.deploy.service import RunOptions, Service
from vllm_images.errors import Failure
from vllm_images.operations.run import prepare
from vllm_images.running.serving import secrets_by_name
from vllm_images.runtime import LOADING_SECONDS
from vllm_images.workspace import Workspace


@dataclass(frozen=True)
class Started:
    id: str
    name: str
    address: str | None  # None if it has no HTTP server, or no network


def start(
    workspace: Workspace,
    target: str,
    *,
    rank: int | None = None,
    name: str | None = None,
    wait: bool = False,
    timeout: int = LOADING_SECONDS,
    **options: Unpack[RunOptions],
) -> Started:
    """Start a target or an image in the background. With `wait`, fail unless it becomes healthy."""
    command, service, image, own_rank = prepare(workspace, target, rank, False, name, True, options)
    engine, reporter, port = image.engine, workspace.reporter, service.port(own_rank)
    if port and _shares_a_taken_port(service, port, engine):
        cause = f"port {port} is in use on this machine; choose another with `-- --port NUMBER`"
        if wait:  # the other server would answer the health check
            raise Failure(cause)
        reporter.warn(cause)
    server = ServerContainer(image, secrets_by_name(options)[1], service.own_name)
    started = Started(server.start(command), server.name, _address(service, port, engine))
    client = shlex.join(engine.client())
    reporter.say(f"started the container {server.name}")
    if started.address:
        reporter.say(f"  address: {started.address}")
    reporter.say(f"  log:     {client} logs --follow {server.name}")
    reporter.say(f"  stop:    {client} stop {server.name}")
    if wait and not port:
        reporter.note(
            "this container has no HTTP server, as it runs a command or a headless rank; leave "
            "out --wait"
        )
    elif wait:
        is_healthy, detail = server.wait_for_health(timeout, reporter)
        if not is_healthy:
            raise Failure(
                f"{server.name}: {detail}. Its log ends:\n{server.last_lines(LAST_LINES)}"
            )
        reporter.say(detail)
    return started


def _shares_a_taken_port(service: Service, port: int, engine: Engine) -> bool:
    """The engine itself refuses a port that it publishes, but not one on the host's network."""
    if service.network != "host" or not engine.is_local or "uds" in service.flags:
        return False
    host = str(service.flags.get("host") or "")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False


def _address(service: Service, port: int | None, engine: Engine) -> str | None:
    if not port or service.network == "none" or "uds" in service.flags:
        return None
    host = str(service.flags.get("host") or "") if service.network == "host" else ""
    host = engine.host if host in ("", "0.0.0.0", "::") else host
    scheme = "https" if "ssl-certfile" in service.flags else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
