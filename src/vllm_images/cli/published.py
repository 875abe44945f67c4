"""Define `pull`, `promote` and `inspect`."""

from typing import Annotated

import typer

from vllm_images.cli.options import AsJson, Image, Registry, Target, project_of
from vllm_images.cli.output import command_text, print_json
from vllm_images.runtime.patching.record import outcome
from vllm_images.runtime.patching.tree import to_bytes


def pull(
    context: typer.Context,
    target: Target,
    registry: Registry = None,
    any_plan: Annotated[
        bool, typer.Option("--any-plan", help="Take it even if the recipe has changed since.")
    ] = False,
) -> None:
    """Fetch the published image of exactly this recipe."""
    print(project_of(context, registry).pull(target, any_plan=any_plan))


def promote(
    context: typer.Context, target: Target, image: Image = None, registry: Registry = None
) -> None:
    """Move a target's moving tag to an image that `build --push --no-move` published."""
    print(project_of(context, registry).promote(target, image=image))


def inspect(
    context: typer.Context,
    image: Annotated[
        str, typer.Argument(help="In the engine or a registry, oci:PATH, or a target.")
    ],
    registry: Registry = None,
    as_json: AsJson = False,
) -> None:
    """Show how an image differs from its base. Only its last layers are read."""
    found = project_of(context, registry).inspect(image)
    if as_json:
        return print_json(found._asdict())
    for key, value in found._asdict().items():
        if not isinstance(value, list | dict):
            print(f"{key.replace('_', ' ') + ':':<13}{value or 'not recorded'}")
    if found.profiles:
        print(f"{'profiles:':<13}{', '.join(found.profiles)}")
    for path, file in found.files.items():
        facts = f"{file['size']} bytes, mode {file['mode']:o}, sha256 {file['sha256'][:12]}"
        print(f"{'file:':<13}{path} ({facts})")
    for entry in found.patches:
        print(f"\npatch {entry['name']}: {outcome(entry)}")
        for line in filter(None, [entry["description"], entry["upstream"]]):
            print(f"  {line}")
        print(to_bytes(entry["diff"]).decode("utf-8", "replace"), end="")
    too_long = "The command is long: run it with --print-command."
    return print(f"\n{command_text(found.command) or too_long}")
