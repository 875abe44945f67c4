"""`verify`."""

from __future__ import annotations

import dataclasses
import os
import socket
from typing import Annotated

import typer

from vllm_images.builders.docker import asking
from vllm_images.builders.docker.engine import Engine
from vllm_images.cli import options
from vllm_images.cli.images import image_to_run
from vllm_images.cli.output import print_json
from vllm_images.cli.run import cache_folder, require_host
from vllm_images.cli.workspace import Workspace
from vllm_images.deploy import docker_run
from vllm_images.deploy.service import make_service
from vllm_images.errors import BadInput
from vllm_images.plan.image_config import HEALTH_SECONDS
from vllm_images.progress import say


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
    if serve and not plan.recipe.server:
        raise BadInput(f"{plan.name} runs a command, not a server; leave out --serve")
    if arguments and not serve:
        raise BadInput("flags after -- are for the server; add --serve")
    shares_ports = serve and (network or plan.recipe.values.run.network) == "host"
    if shares_ports and not any(each.startswith("--port") for each in arguments):
        # Or another server on the usual port could answer for this one.
        arguments = [*arguments, "--port", _free_port()]
    service = make_service(plan, "", arguments, env or [], mounts or [], network)
    engine, cache = Engine(), cache_folder(service, model_cache)
    if serve:
        require_host(service, 0, master, engine.is_local, cache)
    service = dataclasses.replace(
        service, image=image_to_run(workspace, engine, plan, registry, image)
    )
    say(f"verifying {service.image}")
    findings = asking.missing_patches(engine, service.image, plan)
    if serve and not findings:
        name = f"vllm-images-verify-{os.urandom(4).hex()}"
        command = docker_run.command(
            service, 0, master, cache, ["--detach", "--name", name], publish=False
        )
        findings = asking.ask_server(engine, name, command, timeout)
    elif not findings:
        findings = asking.ask_image(engine, service.image)
    passed = all(each["ok"] for each in findings)
    if as_json:
        print_json({"target": plan.name, "image": service.image, "ok": passed, "checks": findings})
    else:
        for each in findings:
            print(f"{'ok  ' if each['ok'] else 'FAIL'} {each['name']}: {each['detail']}")
    raise typer.Exit(0 if passed else 1)


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
