"""Define `init`, `patch new` and `schema`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from vllm_images.authoring import json_schema
from vllm_images.cli.options import REPORTER, project_of, say
from vllm_images.cli.output import print_json
from vllm_images.errors import shown
from vllm_images.operations.init import init as init_project

patch = typer.Typer(help="Work with patches.", no_args_is_help=True)
Kind = Literal["recipe", "patch", "settings"]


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
    root = (directory or context.obj or Path()).absolute()
    command = sys.stdin.read() if from_command == "-" else from_command
    target, written = init_project(root, command, name, base, REPORTER)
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
    root: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="What the diff's paths start in, such as vllm."),
    ] = None,
) -> None:
    """Store a diff as a patch of this project, less its tests and docs."""
    print(shown(project_of(context).new_patch(name, source, edited, description, upstream, root)))
    say(f"Next: add `{name}` to a recipe's `patches`, then run `vllm-images check`.")


def schema(kind: Annotated[Kind, typer.Argument(help="The kind of file.")] = "recipe") -> None:
    """Print the JSON Schema that gives editors completion."""
    print_json(json_schema.schema(kind))
