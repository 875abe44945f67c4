"""Put targets on a new base, and find which others that moves."""

from collections.abc import Sequence
from typing import NamedTuple

from vllm_images.bases.resolving import resolve_base
from vllm_images.catalog.lock import Pin
from vllm_images.catalog.recipes import Recipe
from vllm_images.errors import BadInput, NotFound, Unreachable
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.patchwork.recipe_edits import with_base
from vllm_images.plan.model import Plan
from vllm_images.workspace import Workspace


class Move(NamedTuple):
    old: Plan
    new: Plan


def followed(recipes: Sequence[Recipe]) -> str:
    """Return the image that these recipes name as the one to follow."""
    images = set()
    for recipe in recipes:
        base, tag = recipe.values.base, recipe.values.ci.follow
        if not tag or base.startswith(LAYOUT_PREFIX):
            raise BadInput(f"name the new base with --to, as {recipe.name} follows no tag")
        images.add(f"{Reference.parse(base).name}:{tag}")
    if len(images) > 1:
        raise BadInput(f"these targets follow {' and '.join(sorted(images))}; bump each alone")
    return images.pop()


def move(
    workspace: Workspace, named: Sequence[Plan], base: str, only: bool
) -> tuple[Workspace, list[Move]]:
    """Change the base and pin it, so that every later step sees one image."""
    files = with_base(workspace.files, [plan.recipe for plan in named], base, only)
    moved = workspace.with_pending(files.pending)
    before, pins = {plan.name: plan for plan in workspace.plans()}, workspace.planner.pins
    # A pin that only other targets have stays, or they would move without being asked to.
    renewed = {plan.platform for plan in named if plan.base == base}
    moved.planner.pins = {k: pin for k, pin in pins.items() if k[0] != base or k[1] not in renewed}
    for plan in moved.plans():
        key, is_touched = (base, plan.platform), plan.base != before[plan.name].base
        is_due = plan.base == base and (is_touched or plan.platform in renewed)
        if is_due and key not in moved.planner.pins and (digest := _digest(moved, plan)):
            old = pins.get(key)
            is_same = old and old.digest == digest
            moved.planner.pins[key] = old if old and is_same else Pin(digest=digest)
    moves = [Move(before[plan.name], plan) for plan in moved.plans()]
    return moved, [m for m in moves if (m.old.base, m.old.pin) != (m.new.base, m.new.pin)]


def _digest(workspace: Workspace, plan: Plan) -> str | None:
    """Return the digest to pin, which an image that only the engine has lacks."""
    try:
        image = resolve_base(workspace, plan).remote
    except (NotFound, Unreachable) as error:  # its advice is for a build, which has --base
        raise type(error)(str(error).partition("\n")[0]) from None
    return image.digest if image else None
