"""`init`, `patch new` and `schema`."""

from __future__ import annotations

import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

from vllm_images.authoring import json_schema, new_patch, new_project
from vllm_images.cli.output import print_json
from vllm_images.cli.render import sync
from vllm_images.cli.workspace import Workspace
from vllm_images.errors import shown
from vllm_images.progress import say

patch = typer.Typer(help="Work with patches.", no_args_is_help=True)


class Kind(enum.StrEnum):
    RECIPE = "recipe"
    PATCH = "patch"
    SETTINGS = "settings"


def init(
    context: typer.Context,
    directory: Annotated[Path | None, typer.Argument(help="Where; by default here.")] = None,
    from_command: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="A `vllm serve` command to turn into a recipe; - reads stdin."
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="TARGET", help="The recipe's name.")] = None,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="The recipe's base image.")
    ] = None,
) -> None:
    """Start a project, or add a recipe to one. No file is overwritten."""
    root = (directory or context.obj.directory or Path()).absolute()
    command = sys.stdin.read() if from_command == "-" else from_command
    target, written = new_project.create(root, command, name, base)
    workspace = Workspace(root)
    written += [path for _, path in sync(root / "images", [workspace.plan(target)])]
    for path in written:
        print(f"wrote {shown(path)}")
    say(
        f"Next: `vllm-images show {target}`, then `vllm-images check {target} --against "
        "vllm==latest`."
    )


@patch.command()
def new(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The patch's name.")],
    source: Annotated[
        str,
        typer.Argument(
            help="A diff file (- for stdin), a pull request's URL, or the original directory."
        ),
    ],
    edited: Annotated[Path | None, typer.Argument(help="The edited directory.")] = None,
    description: Annotated[str | None, typer.Option(help="What breaks without it.")] = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="Its pull request or issue.")
    ] = None,
) -> None:
    """Store a diff as a patch of this project, less its tests and docs."""
    workspace: Workspace = context.obj
    folder = new_patch.create(workspace.project, name, source, edited, description, upstream)
    print(shown(folder))
    say(f"Next: add `{name}` to a recipe's `patches`, then run `vllm-images check`.")


def schema(kind: Annotated[Kind, typer.Argument(help="The kind of file.")] = Kind.RECIPE) -> None:
    """Print the JSON Schema that gives editors completion."""
    print_json(json_schema.schema(kind.value))
