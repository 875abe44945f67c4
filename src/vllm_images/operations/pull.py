"""Fetch a target's published image."""

from vllm_images.running.matching import pull_published
from vllm_images.workspace import Workspace


def pull(workspace: Workspace, target: str, *, any_plan: bool = False) -> str:
    """Pull the image of exactly this recipe into the engine, and return its tag."""
    plan = workspace.plan(target)
    workspace.require_registry("pull from")
    return pull_published(workspace, plan, any_plan)[0]
