"""Define `search`, `init` and `schema`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from vllm_images.catalog import json_schema
from vllm_images.catalog.accelerator import accelerator
from vllm_images.catalog.project import ProjectFiles
from vllm_images.cli import scripts
from vllm_images.cli.options import REPORTER, AsJson, project_of, say
from vllm_images.cli.output import print_json, print_table
from vllm_images.errors import BadInput, shown
from vllm_images.importing.from_command import spark_of
from vllm_images.operations.init import init as init_project
from vllm_images.operations.init import init_from_model, init_from_script
from vllm_images.plan.model import Plan
from vllm_images.workspace import Workspace

Kind = Literal["recipe", "patch", "settings"]
Chip = Annotated[str | None, typer.Option("--chip", metavar="CHIP", help="Such as mi300x or gb10.")]
Recipes = Annotated[
    str | None,
    typer.Option(
        metavar="URL_OR_FOLDER",
        envvar="VLLM_IMAGES_RECIPES",
        help="Another copy of vLLM's recipes site.",
    ),
]


def search(
    context: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(help="Parts of a model's name.")] = None,
    chip: Chip = None,
    recipes: Recipes = None,
    as_json: AsJson = False,
) -> None:
    """Find the models for which vLLM's own recipes have a command."""
    from vllm_images.operations.search import search

    found = project_of(context).perform(search, " ".join(words or ()), chip=chip, recipes=recipes)
    if as_json:
        return print_json({"models": [each.as_json() for each in found]})
    rows = [["MODEL", "CHIP", "PRECISION", "ACCELERATORS", "VERIFIED", "DRAFT"]]
    for each in found:
        count = f"{each.accelerators}{f' on {each.nodes} nodes' * (each.nodes > 1)}"
        verified, draft = ("yes" if is_so else "no" for is_so in (each.verified, each.draft))
        draft = ", ".join(each.modes) or draft
        rows.append([each.model, each.chip, each.precision or "-", count, verified, draft])
    if not found:
        return None
    print_table(rows)
    return say(f"Next: `vllm-images init DIR --model MODEL --chip {chip or 'CHIP'}`.")


def init(
    context: typer.Context,
    directory: Annotated[Path | None, typer.Argument(help="Where; by default here.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="A model, to serve as vLLM's recipes do.")
    ] = None,
    chip: Chip = None,
    draft: Annotated[bool, typer.Option("--draft", help="Bake that model's usual draft.")] = False,
    recipes: Recipes = None,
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
    from_script: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A launch script to run on --base, up to `vllm serve`."),
    ] = None,
    arguments: scripts.Arguments = None,
    variables: scripts.Variables = None,
    folder: scripts.Context = None,
    answers: scripts.Answers = None,
    network: scripts.Network = None,
    timeout: scripts.Timeout = None,
    allow_partial: scripts.AllowPartial = False,
) -> None:
    """Start a project, or add a recipe to one. No file is overwritten."""
    root = (directory or context.obj or Path()).absolute()
    command = sys.stdin.read() if from_command == "-" else from_command
    options = (arguments, variables, folder, answers, network, timeout, allow_partial)
    # With --from-command, these are for the mods of a spark-vllm-docker recipe.
    has_mods = base and command and spark_of(command)
    script = scripts.script_of(from_script or (Path() if has_mods else None), *options)
    if model is not None or chip or draft:
        if not (model and chip) or from_command is not None or from_script:
            raise BadInput("--model and --chip go together, in place of a command or a script")
        target, written = init_from_model(root, model, chip, name, base, REPORTER, draft, recipes)
    elif from_script is None or script is None:
        target, written = init_project(root, command, name, base, REPORTER, script)
    elif base is None or from_command is not None:
        raise BadInput("--from-script needs --base, the image to run it on, and no --from-command")
    else:
        target, written = init_from_script(root, script, name, base, REPORTER)
    for path in written:
        print(f"wrote {shown(path)}")
    against = "" if from_script else _against(Workspace(ProjectFiles(root)).plan(target))
    say(f"Next: `vllm-images show {target}`, then `vllm-images check {target}{against}`.")


def _against(plan: Plan) -> str:
    """A plugin's base has the release of vLLM that its plugin is numbered for."""
    if not (package := accelerator(plan.recipe, plan.base).plugin):
        return " --against vllm==latest"
    number = re.search(r":v(\d+\.\d+\.\d+)(rc\d+)?", plan.base)
    vllm, plugin = (number[1], number[0][2:]) if number else ("latest", "latest")
    return f" --against vllm=={vllm} --with {package}=={plugin}"


def schema(
    kind: Annotated[Kind, typer.Argument(help="recipe, patch or settings.")] = "recipe",
) -> None:
    """Print the JSON Schema that gives editors completion."""
    print_json(json_schema.schema(kind))
