"""Move a target's moving tag."""

from vllm_images.building.publishing import move_tag
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.reference import Reference
from vllm_images.plan.image_config import TARGET_LABEL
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
