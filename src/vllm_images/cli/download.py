"""Define `download`."""

from typing import Annotated

import typer

from vllm_images.cli import options
from vllm_images.cli.output import print_json
from vllm_images.errors import visible


def download(
    context: typer.Context,
    target: options.TargetOrImage,
    overrides: options.Overrides = None,
    profile: options.FittingProfile = None,
    model_cache: options.ModelCache = None,
    env: options.Variables = None,
    mounts: options.Mounts = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check access and free space, and fetch nothing.")
    ] = False,
    trust: options.Trust = False,
    as_json: options.AsJson = False,
) -> None:
    """Fetch a target's model and draft into the cache that `run` mounts."""
    from vllm_images.models.download_plan import amount
    from vllm_images.operations.download import download

    found = options.project_of(context).perform(
        download,
        target,
        profile=profile,
        model_cache=model_cache,
        arguments=overrides,
        env=env,
        mounts=mounts,
        dry_run=dry_run,
        trust=options.consent(trust),
    )
    if as_json:
        print_json(found.as_json())
        raise typer.Exit(0 if found.ok else 1)
    for each in found.checkpoints:
        detail = each.reason or f"in {each.path}"
        if each.bytes is not None:
            share = f"{amount(each.missing_bytes or 0)} of " if each.state == "missing" else ""
            detail = f"{share}{amount(each.bytes)} {detail}"
        print(visible(f"{each.state:9} {each.role} {each.name}: {detail}"))
    if commands := dict.fromkeys(each.command for each in found.checkpoints if each.command):
        print("\nTo fetch what is left:", *map(visible, commands), sep="\n  ")
    raise typer.Exit(0 if found.ok else 1)
