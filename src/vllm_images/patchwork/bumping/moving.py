"""Put targets on a new base, and find which others that moves."""

from collections.abc import Sequence
from typing import NamedTuple

from vllm_images.bases.resolving import resolve_base
from vllm_images.catalog.lock import Pin, PinKey, Pins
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
            raise BadInput(
                f"name the new base with --to, as the recipe {recipe.name} follows no registry "
                "tag with `ci.follow`"
            )
        images.add(f"{Reference.parse(base).name}:{tag}")
    if len(images) > 1:
        raise BadInput(
            f"these targets follow different tags, {' and '.join(sorted(images))}; bump them one "
            "at a time"
        )
    return images.pop()


def move(
    workspace: Workspace, named: Sequence[Plan], base: str, only: bool
) -> tuple[Workspace, list[Move]]:
    """Change the base and pin it, so that every later step sees one image."""
    files = with_base(workspace.files, [plan.recipe for plan in named], base, only)
    moved = workspace.with_pending(files.pending)
    before, pins = {plan.name: plan for plan in workspace.plans()}, workspace.planner.pins
    names = {plan.name for plan in named}
    # Where the tag itself has moved, the targets that share a pin stay together.
    renewed = set() if only else {(p.platform, p.base_digest) for p in named if p.base == base}
    moved.planner.pins, digests = {}, dict[str, str | None]()
    own: Pins = {}
    for plan in moved.plans():
        old = before[plan.name]
        is_due = plan.name in names or old.base != base
        if plan.base == base and (is_due or (old.platform, old.base_digest) in renewed):
            if plan.platform not in digests:
                digests[plan.platform] = _digest(moved, plan)
            if digest := digests[plan.platform]:
                known = (pin for key, pin in pins.items() if key[:2] == (base, plan.platform))
                pin = next((each for each in known if each.digest == digest), Pin(digest=digest))
                own[PinKey(base, plan.platform, plan.name)] = pin
    moved.planner.pins = pins | own
    moves = [Move(before[plan.name], plan) for plan in moved.plans()]
    return moved, [m for m in moves if (m.old.base, m.old.pin) != (m.new.base, m.new.pin)]


def _digest(workspace: Workspace, plan: Plan) -> str | None:
    """Return the digest to pin, which an image that only the engine has lacks."""
    try:
        image = resolve_base(workspace, plan.request).remote
    except (NotFound, Unreachable) as error:  # its advice is for a build, which has --base
        raise type(error)(error.cause) from None
    return image.digest if image else None
