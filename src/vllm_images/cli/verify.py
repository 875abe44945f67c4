"""Define `verify`."""

from typing import Annotated

import typer

from vllm_images.cli import options
from vllm_images.cli.output import print_json
from vllm_images.deploy.service import RunOptions
from vllm_images.plan.image_config import HEALTH_SECONDS


def verify(
    context: typer.Context,
    target: options.Target,
    overrides: options.Overrides = None,
    profile: options.Profile = None,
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
    """Ask the built image itself: patches, plugins, its own vLLM's parser, and a dry start."""
    given = RunOptions(image=image, profile=profile, arguments=overrides, env=env, mounts=mounts)
    given |= {"network": network, "master": master, "model_cache": model_cache}
    found = options.project_of(context, registry).verify(
        target, serve=serve, timeout=timeout, **given
    )
    if as_json:
        checks = [
            {k: v for k, v in each._asdict().items() if v is not None} for each in found.checks
        ]
        summary = {"target": found.target, "image": found.image, "ok": found.ok, "checks": checks}
        not_tried = [each._asdict() for each in found.not_tried]
        print_json(summary | {"not_tried": not_tried, "profile": found.profile})
    else:
        for each in found.checks:
            print(f"{'ok  ' if each.ok else 'FAIL'} {each.name}: {each.detail}")
        for name, reason in found.not_tried:
            print(f"--   {name}: not tried: {reason}")
    raise typer.Exit(0 if found.ok else 1)
