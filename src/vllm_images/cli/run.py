"""Define `run`."""

import os
from typing import Annotated

import typer

from vllm_images.cli import options
from vllm_images.deploy.formats import FormatName
from vllm_images.deploy.service import RunOptions
from vllm_images.errors import BadInput
from vllm_images.runtime import LOADING_SECONDS


def run(
    context: typer.Context,
    target: options.TargetOrImage,
    overrides: options.Overrides = None,
    form: Annotated[
        FormatName | None, typer.Option("--print", help="Print how, and start nothing.")
    ] = None,
    profile: options.FittingProfile = None,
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
    pull_secrets: Annotated[
        list[str] | None,
        typer.Option("--pull-secret", metavar="NAME", help="A registry's login, for Kubernetes."),
    ] = None,
    rdma_resource: Annotated[
        str | None, typer.Option(metavar="NAME", help="Kubernetes' name for an RDMA device.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The container's or workload's.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="In the background.")] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="In the background, and return once it is healthy.")
    ] = False,
    timeout: Annotated[
        int, typer.Option(min=1, metavar="SECONDS", help="How long --wait waits.")
    ] = LOADING_SECONDS,
    trust: options.Trust = False,
) -> None:
    """Start a target or an image with its devices, shared memory, model cache, port and secrets."""
    from vllm_images.operations.run import deployment, run_command

    project = options.project_of(context, registry)
    given = RunOptions(image=image, profile=profile, arguments=overrides, env=env, mounts=mounts)
    given |= {"network": network, "master": master, "model_cache": model_cache}
    given |= {"pull_secrets": pull_secrets, "trust": options.consent(trust)}
    given |= {"rdma_resource": rdma_resource}
    if form and wait:
        raise BadInput(
            "--print does not start the server, so it cannot wait for it; leave out --wait"
        )
    if form:
        text = project.perform(
            deployment, target, form, rank=rank, name=name, detach=detach, **given
        )
        print(text, end="")
        return
    if detach or wait:
        from vllm_images.operations.start import start

        print(
            project.perform(
                start, target, rank=rank, name=name, wait=wait, timeout=timeout, **given
            ).id
        )
        return
    terminal = os.isatty(0) and os.isatty(1)
    command = project.perform(run_command, target, rank=rank, terminal=terminal, name=name, **given)
    os.execvp(command[0], command)
