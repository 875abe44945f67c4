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
from vllm_images.operations.init import init as init_project
from vllm_images.operations.init import init_from_model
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
    """Find the models that have a serve command on vLLM's recipes site."""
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
            help="A serve or docker command, Compose file, Kubernetes manifest or Spark recipe: "
            "text, a file, or - for stdin.",
        ),
    ] = None,
    service: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which service or container of that file.")
    ] = None,
    from_dockerfile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Dockerfile to build and import.")
    ] = None,
    build_arguments: Annotated[
        list[str] | None,
        typer.Option("--build-arg", metavar="NAME=VALUE", help="An ARG of that Dockerfile."),
    ] = None,
    from_image: Annotated[
        str | None, typer.Option(metavar="REF", help="An image, for what it adds to --base.")
    ] = None,
    from_script: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A launch script to run on --base, up to `vllm serve`."),
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="TARGET", help="The recipe's name.")] = None,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="The recipe's base image.")
    ] = None,
    arguments: scripts.Arguments = None,
    variables: scripts.Variables = None,
    folder: scripts.Context = None,
    answers: scripts.Answers = None,
    network: scripts.Network = None,
    timeout: scripts.Timeout = None,
    allow_partial: scripts.AllowPartial = False,
) -> None:
    """Write a recipe from a model's name, a command, a Dockerfile, an image or a script."""
    root = (directory or context.obj or Path()).absolute()
    origins = [e for e in (from_command, from_dockerfile, from_image, from_script) if e is not None]
    if len(origins) > 1:
        raise BadInput(
            "give only one of --from-command, --from-dockerfile, --from-image and --from-script"
        )
    if service is not None and from_command is None:
        raise BadInput("--service works only with --from-command")
    options = (arguments, variables, folder, answers, network, timeout, allow_partial)
    how = scripts.script_of(from_script or (Path() if origins else None), *options)
    if model is not None or chip or draft:
        if not (model and chip) or origins:
            raise BadInput("--model and --chip must be given together, and without a --from option")
        target, written = init_from_model(root, model, chip, name, base, REPORTER, draft, recipes)
    elif how is None:
        target, written = init_project(root, name, base, REPORTER)
    else:
        from vllm_images.capture.dockerfile import Dockerfile
        from vllm_images.importing.from_command import Given
        from vllm_images.operations.move_in import MoveIn

        move_in = MoveIn(root, name, base, how, REPORTER)
        typed = sys.stdin.read() if from_command == "-" else from_command
        given = None if typed is None else Given.read(typed)
        built_with = scripts.variables_of(build_arguments, "--build-arg")
        if from_dockerfile:
            target, written = move_in.dockerfile(
                Dockerfile.read(from_dockerfile, folder, built_with)
            )
        elif given and given.format == "dockerfile":
            path, within = given.path or Path("Dockerfile"), given.path and given.path.parent
            dockerfile = Dockerfile(given.text, path, folder or within, built_with)
            target, written = move_in.dockerfile(dockerfile)
        elif given:
            target, written = move_in.command(given, service)
        else:
            target, written = move_in.image(from_image) if from_image else move_in.script()
    for path in written:
        print(f"wrote {shown(path)}")
    plan = Workspace(ProjectFiles(root)).plan(target)
    against = "" if base or (plan.patches and origins) or from_dockerfile else _against(plan)
    say(
        f"Next: `vllm-images show {target}`, `vllm-images check {target}{against}`, "
        "and `vllm-images lock`."
    )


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
