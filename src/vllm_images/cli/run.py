"""`run`."""

from __future__ import annotations

import dataclasses
import enum
import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from vllm_images.cli import options
from vllm_images.cli.workspace import Workspace
from vllm_images.deploy import compose, docker_run, kubernetes
from vllm_images.deploy.service import Service, make_service
from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.progress import say


class Format(enum.StrEnum):
    DOCKER = "docker"
    COMPOSE = "compose"
    K8S = "k8s"


def run(
    context: typer.Context,
    target: options.Target,
    overrides: options.Overrides = None,
    form: Annotated[
        Format | None, typer.Option("--print", help="Print how, and start nothing.")
    ] = None,
    image: options.Image = None,
    registry: options.Registry = None,
    rank: Annotated[
        int | None, typer.Option(min=0, help="This node's rank, with several nodes.")
    ] = None,
    master: options.MasterAddress = None,
    network: options.Network = None,
    env: options.Variables = None,
    mounts: options.Mounts = None,
    model_cache: options.ModelCache = None,
) -> None:
    """Start a target with its devices, shared memory, model cache, port and secrets."""
    workspace: Workspace = context.obj
    plan = workspace.plan(target)
    name = image or plan.locked_tags(workspace.repository(registry))[0]
    service = make_service(plan, name, overrides or [], env or [], mounts or [], network)
    if rank is not None and rank >= service.nodes:
        raise BadInput(f"--rank counts from 0, and {plan.name} has {service.nodes} node(s)")
    cache = cache_folder(service, model_cache)
    if form is None:
        from vllm_images.builders.docker.engine import Engine
        from vllm_images.cli.images import image_to_run

        engine = Engine()
        require_host(service, rank, master, engine.is_local, cache)
        service = dataclasses.replace(
            service, image=image_to_run(workspace, engine, plan, registry, image)
        )
        terminal = ["--interactive", "--tty"] if os.isatty(0) and os.isatty(1) else []
        say(f"starting {service.image}")
        os.execvp(
            "docker", docker_run.command(service, rank or 0, master, cache, ["--rm", *terminal])
        )
    if service.holds_secret():
        raise BadInput(
            "a secret's value would be printed; pass it by name, as in --env VLLM_API_KEY"
        )
    ranks = range(service.nodes) if rank is None else [rank]
    if form is Format.K8S:
        print(kubernetes.manifests(service, cache if model_cache else None), end="")
    else:
        write = compose.compose if form is Format.COMPOSE else docker_run.script
        print(write(service, ranks, master, cache), end="")


def cache_folder(service: Service, typed: Path | None) -> str:
    usual = os.environ.get(service.cache.variable) or Path.home() / ".cache" / service.cache.name
    return os.path.abspath(typed or usual)


def require_host(
    service: Service, rank: int | None, master: str | None, is_local: bool, cache: str
) -> None:
    """Name all that is missing before anything is pulled or started."""
    if service.nodes > 1 and (rank is None or not (master or "master-addr" in service.flags)):
        raise BadInput(
            f"{service.name} serves from {service.nodes} nodes: on each, pass its --rank (from 0) "
            "and --master-addr, the address of rank 0"
        )
    if shutil.which("docker") is None:
        raise Unreachable("the docker command is not installed")
    if not is_local:
        return
    devices = [*service.devices, *(["/dev/nvidiactl"] if service.run.gpus else [])]
    missing = [f"the device {each}" for each in devices if not os.path.exists(each)]
    missing += [
        f"{each.host}, to mount" for each in service.mounts if not os.path.exists(each.host)
    ]
    if missing:
        raise Failure(f"{service.name} needs what this machine lacks: {'; '.join(missing)}")
    os.makedirs(cache, exist_ok=True)  # or the engine would make it, as root's
