"""Define `init` and `schema`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from vllm_images.authoring import json_schema
from vllm_images.cli.options import REPORTER, say
from vllm_images.cli.output import print_json
from vllm_images.errors import shown
from vllm_images.operations.init import init as init_project

Kind = Literal["recipe", "patch", "settings"]


def init(
    context: typer.Context,
    directory: Annotated[Path | None, typer.Argument(help="Where; by default here.")] = None,
    from_command: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="A serve command or spark-vllm-docker recipe: text, a file, or - for stdin.",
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


def schema(kind: Annotated[Kind, typer.Argument(help="The kind of file.")] = "recipe") -> None:
    """Print the JSON Schema that gives editors completion."""
    print_json(json_schema.schema(kind))
