"""Define `bump`."""

from typing import Annotated

import typer

from vllm_images.cli.options import AsJson, Targets, project_of
from vllm_images.cli.output import print_json


def bump(
    context: typer.Context,
    targets: Targets = None,
    to: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="The new base; by default `ci.follow`.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="SOURCE", help="Rebase from this, if the old base is gone."),
    ] = None,
    only: Annotated[
        bool,
        typer.Option(
            "--only", help="Move only the named targets, and not others that share their `base`."
        ),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, and write nothing.")] = False,
    drop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATCH",
            help="Remove this patch from these targets, even if the new base lacks its fix.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Move targets to a new base: rebase or drop their patches, lock, render and report."""
    from vllm_images.operations.bump import bump

    done = project_of(context).perform(
        bump, *targets or (), to=to, start=start, only=only, dry_run=dry_run, drop=drop or ()
    )
    if as_json:
        print_json(done.as_json())
    else:
        print(done.as_markdown())
    raise typer.Exit(0 if done.ok else 1)
