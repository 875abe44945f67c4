"""`verify`."""

from __future__ import annotations

import dataclasses
import json
import os
import socket
import subprocess
import time
from typing import Annotated, Any

import typer

from vllm_images.builders.docker import containers
from vllm_images.builders.docker.engine import Engine
from vllm_images.cli import options
from vllm_images.cli.images import image_to_run
from vllm_images.cli.output import print_json
from vllm_images.cli.run import cache_folder, require_host
from vllm_images.cli.workspace import Workspace
from vllm_images.deploy import docker_run
from vllm_images.deploy.service import make_service
from vllm_images.errors import BadInput, Failure
from vllm_images.plan.model import HEALTH_COMMAND, HEALTH_SECONDS
from vllm_images.progress import say
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.probe import RESULT_MARK

_LAST_LINES = 40
_PROGRESS_EVERY_S = 15
Finding = dict[str, Any]  # name, ok, detail


def verify(
    context: typer.Context,
    target: options.Target,
    overrides: options.Overrides = None,
    image: options.Image = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Start it on its devices, and generate.")
    ] = False,
    timeout: Annotated[
        int, typer.Option(min=1, help="Seconds allowed for loading.")
    ] = HEALTH_SECONDS["start"],
    registry: options.Registry = None,
    master: options.MasterAddress = None,
    network: options.Network = None,
    env: options.Variables = None,
    mounts: options.Mounts = None,
    model_cache: options.ModelCache = None,
    as_json: options.AsJson = False,
) -> None:
    """Ask the built image itself: patches, plugins, and its own vLLM's parser."""
    workspace: Workspace = context.obj
    plan, arguments = workspace.plan(target), overrides or []
    if serve and plan.port is None:
        raise BadInput(f"{plan.name} runs a command, not a server; leave out --serve")
    if arguments and not serve:
        raise BadInput("flags after -- are for the server; add --serve")
    if (network or plan.recipe.values.run.network) == "host" and serve:
        # On the host's network, another server on the usual port could answer for this one.
        arguments = (
            arguments
            if any(each.startswith("--port") for each in arguments)
            else [*arguments, "--port", _free_port()]
        )
    service = make_service(plan, "", arguments, env or [], mounts or [], network)
    engine, cache = Engine(), cache_folder(service, model_cache)
    if serve:
        require_host(service, 0, master, engine.is_local, cache)
    service = dataclasses.replace(
        service, image=image_to_run(workspace, engine, plan, registry, image)
    )
    say(f"verifying {service.image}")
    if serve:
        name = f"vllm-images-verify-{os.urandom(4).hex()}"
        command = docker_run.command(
            service, 0, master, cache, ["--detach", "--name", name], publish=False
        )
        findings = _serve(engine, name, command, timeout)
    else:
        findings = _probe(containers.run(engine, service.image, [f"{IMAGE_DIR}/probe"]))
    passed = all(each["ok"] for each in findings)
    if as_json:
        print_json({"target": plan.name, "image": service.image, "ok": passed, "checks": findings})
    else:
        for each in findings:
            print(f"{'ok  ' if each['ok'] else 'FAIL'} {each['name']}: {each['detail']}")
    raise typer.Exit(0 if passed else 1)


def _probe(output: str) -> list[Finding]:
    _, mark, rest = output.rpartition(RESULT_MARK)
    if not mark:
        raise Failure(
            "the image's probe did not finish:\n" + "\n".join(output.splitlines()[-_LAST_LINES:])
        )
    return list(json.loads(rest.partition("\n")[0]))


def _serve(engine: Engine, name: str, command: list[str], timeout: int) -> list[Finding]:
    with containers.removed_after(engine, name):
        started = subprocess.run(command, capture_output=True, text=True, check=False)
        if started.returncode:
            raise Failure(f"the container did not start: {started.stderr.strip()}")
        findings = [_wait_for_health(engine, name, timeout)]
        if findings[0]["ok"]:
            findings += _probe(
                containers.execute(
                    engine, name, [f"{IMAGE_DIR}/serve", f"{IMAGE_DIR}/probe", "patches"]
                )[1]
            )
            findings += _generate(engine, name)
        if not all(each["ok"] for each in findings):
            say(f"The server's last lines:\n{containers.logs(engine, name, _LAST_LINES)}")
        return findings


def _wait_for_health(engine: Engine, name: str, timeout: int) -> Finding:
    start = reported = time.monotonic()
    while not containers.execute(engine, name, HEALTH_COMMAND)[0]:
        waited = time.monotonic() - start
        if (code := containers.exit_code(engine, name)) is not None:
            return _finding(
                "health", False, f"the server exited with code {code} after {waited:.0f} s"
            )
        if waited > timeout:
            return _finding(
                "health", False, f"not healthy after {timeout} s; --timeout allows more"
            )
        if time.monotonic() - reported > _PROGRESS_EVERY_S:
            say(
                f"waiting for health, {waited:.0f} s: "
                f"{containers.logs(engine, name, 1).strip()[-160:]}"
            )
            reported = time.monotonic()
        time.sleep(min(0.2 + waited / 20, 3))
    return _finding("health", True, f"healthy after {time.monotonic() - start:.0f} s")


def _generate(engine: Engine, name: str) -> list[Finding]:
    answered, output = containers.execute(engine, name, [*HEALTH_COMMAND, "generate"])
    if not answered:
        return [_finding("completion", False, output.strip())]
    got = json.loads(output)
    counts = f"{got['drafted']} tokens drafted, {got['accepted']} accepted"
    as_expected = got["accepted"] > 0 if got["speculates"] else got["drafted"] == 0
    return [
        _finding("completion", bool(got["text"].strip()), repr(got["text"])),
        _finding("speculation", as_expected, counts if got["speculates"] else f"off; {counts}")
        | {"drafted": got["drafted"], "accepted": got["accepted"]},
    ]


def _finding(name: str, ok: bool, detail: str) -> Finding:
    return {"name": name, "ok": ok, "detail": detail}


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
