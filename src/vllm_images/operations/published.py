"""Promote, pull and inspect published images."""

import json
from contextlib import suppress
from typing import NamedTuple

from vllm_images.building.publishing import move_tag
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.plan import image_config as keys
from vllm_images.plan.image_config import TARGET_LABEL
from vllm_images.running.matching import is_of_recipe, pull_published
from vllm_images.runtime.patching.model import Addition, RecordedPatch
from vllm_images.sources.image import image_record
from vllm_images.workspace import Workspace


def promote(workspace: Workspace, target: str, *, image: str | None = None) -> str:
    """Point the moving tag at a published image of the target, and return that tag."""
    plan = workspace.plan(target)
    workspace.require_registry("promote in")
    *immutable, moving = map(Reference.parse, plan.locked_tags(workspace.repository))
    if not image and not immutable:
        raise BadInput(f"{plan.name} is not locked, so name its image with --image")
    source = Reference.parse(image) if image else immutable[0]
    if source.name != moving.name:
        raise BadInput(f"{source} is not in {moving.name}")
    if workspace.open_image(str(source), None).labels.get(TARGET_LABEL) != plan.name:
        raise Failure(f"{source} is not an image of {plan.name}")
    move_tag(workspace, str(source), str(moving))
    return str(moving)


def pull(workspace: Workspace, target: str, *, any_plan: bool = False) -> str:
    """Pull the image of exactly this recipe into the engine, and return its tag."""
    plan = workspace.plan(target)
    workspace.require_registry("pull from")
    return pull_published(workspace, plan, any_plan)[0]


class Inspection(NamedTuple):
    image: str
    target: str | None
    platform: str
    plan: str | None
    base: str | None
    base_digest: str | None
    patches: list[RecordedPatch]
    command: list[str]  # empty if it is too long for a label
    files: dict[str, Addition]  # that the recipe's `files` added, by path
    profiles: list[str]


def inspect(workspace: Workspace, image: str) -> Inspection:
    """Describe an image in the engine, a registry or a layout, or a target's moving tag."""
    if is_target := image.lower() in workspace.targets:
        target = image.lower()
        image = f"{workspace.repository}:{target}"
    engine = None if image.startswith(LAYOUT_PREFIX) else workspace.engine
    if local := engine and engine.find(image):
        workspace.reporter.say(f"reading the engine's copy of {image}")
        with suppress(BadInput):  # a recipe that is being edited must not hide its image
            if is_target and not is_of_recipe(workspace, workspace.plan(target), local):
                workspace.reporter.say(
                    f"warning: it was not built from {target} as it is now; `vllm-images pull "
                    f"{target}` fetches the published one"
                )
    elif is_target and not workspace.registry:
        workspace.require_engine()
    found = local or workspace.open_image(workspace.image_name(image), None)
    label = found.labels.get
    is_ours = local or label(keys.TARGET_LABEL)  # or every layer would be read in vain
    record = is_ours and image_record(image, found, workspace.cache, workspace.reporter)
    if not record:
        raise BadInput(f"{image} was not built by vllm-images: it has no record of patches")
    plan, command = label(keys.PLAN_LABEL), json.loads(label(keys.COMMAND_LABEL) or "[]")
    base = label(keys.BASE_NAME_LABEL), label(keys.BASE_DIGEST_LABEL)
    return Inspection(
        image,
        label(keys.TARGET_LABEL),
        found.platform,
        plan,
        *base,
        patches=record["patches"],
        command=command,
        files=record.get("added", {}),
        profiles=[name for name in label(keys.PROFILES_LABEL, "").split(",") if name],
    )
