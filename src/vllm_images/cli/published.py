"""`pull`, `promote` and `inspect`."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from vllm_images import progress
from vllm_images.builders.bases import open_image
from vllm_images.builders.choose import find_engine
from vllm_images.builders.docker.engine import Engine
from vllm_images.builders.docker.local import LocalImage
from vllm_images.builders.job import move_tag
from vllm_images.cli.images import pull_published
from vllm_images.cli.options import AsJson, Image, Registry, Target
from vllm_images.cli.output import print_json
from vllm_images.cli.show import command_text
from vllm_images.cli.workspace import Workspace
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan import image_config
from vllm_images.runtime.patching.model import Record
from vllm_images.runtime.patching.record import outcome
from vllm_images.runtime.patching.tree import to_bytes
from vllm_images.sources.image import layer_listings, readable, top_record


def pull(
    context: typer.Context,
    target: Target,
    registry: Registry = None,
    any_plan: Annotated[
        bool, typer.Option("--any-plan", help="Take it even if the recipe has changed since.")
    ] = False,
) -> None:
    """Fetch the published image of exactly this recipe."""
    workspace: Workspace = context.obj
    plan, repository = workspace.plan(target), workspace.repository(registry, "pull from")
    print(pull_published(workspace, Engine(), plan, repository, any_plan))


def promote(
    context: typer.Context, target: Target, image: Image = None, registry: Registry = None
) -> None:
    """Move a target's moving tag to an image that `build --push --no-move` published."""
    workspace: Workspace = context.obj
    plan = workspace.plan(target)
    *immutable, moving = map(
        Reference.parse, plan.locked_tags(workspace.repository(registry, "promote in"))
    )
    if not image and not immutable:
        raise BadInput(f"{plan.name} is not locked, so name its image with --image")
    source = Reference.parse(image) if image else immutable[0]
    if source.name != moving.name:
        raise BadInput(f"{source} is not in {moving.name}")
    if (Repository(source).image(None).settings.get("Labels") or {}).get(
        image_config.TARGET_LABEL
    ) != plan.name:
        raise Failure(f"{source} is not an image of {plan.name}")
    move_tag(source, moving)
    print(moving)


def inspect(
    context: typer.Context,
    image: Annotated[
        str, typer.Argument(help="In the engine or a registry, oci:PATH, or a target.")
    ],
    registry: Registry = None,
    as_json: AsJson = False,
) -> None:
    """Show how an image differs from its base. Only its last layers are read."""
    workspace: Workspace = context.obj
    if image.lower() in workspace.project.targets:
        image = f"{workspace.repository(registry)}:{image.lower()}"
        if not workspace.has_registry(registry) and not LocalImage.find(Engine(), image):
            raise Failure(f"there is no {image} here, and no registry to look in")
    labels, platform, record = _read(workspace, image)
    if record is None:
        raise BadInput(f"{image} was not built by vllm-images: it has no record of patches")
    found: dict[str, Any] = {
        "image": image,
        "target": labels.get(image_config.TARGET_LABEL),
        "platform": platform,
        "plan": labels.get(image_config.PLAN_LABEL),
        "base": labels.get(image_config.BASE_NAME_LABEL),
        "base_digest": labels.get(image_config.BASE_DIGEST_LABEL),
    }
    command = json.loads(labels.get(image_config.COMMAND_LABEL) or "[]")
    if as_json:
        return print_json(found | {"patches": record["patches"], "command": command})
    for key, value in found.items():
        print(f"{key.replace('_', ' ') + ':':<13}{value or 'not recorded'}")
    for entry in record["patches"]:
        print(f"\npatch {entry['name']}: {outcome(entry)}")
        print(
            "".join(f"  {entry[key]}\n" for key in ("description", "upstream") if entry[key]),
            end="",
        )
        print(to_bytes(entry["diff"]).decode("utf-8", "replace"), end="")
    print("\n" + (command_text(command) or "The command is long: run it with --print-command."))
    return None


def _read(workspace: Workspace, typed: str) -> tuple[dict[str, str], str, Record | None]:
    name = workspace.image_name(typed)
    engine = None if name.startswith(LAYOUT_PREFIX) else find_engine()[0]
    if engine and (local := LocalImage.find(engine, name)):
        progress.say(f"reading the engine's copy of {typed}")
        return local.labels, local.platform, readable(local.record(), typed)
    image = open_image(name, None, workspace.project.root, workspace.cache)
    labels = image.settings.get("Labels") or {}
    with progress.transfers() as transfer:
        listings = layer_listings(image, workspace.cache, transfer)
        record = top_record(listings) if image_config.TARGET_LABEL in labels else None
    return labels, image.platform, readable(record, typed)
