"""Find the image of exactly one recipe, in the engine or the registry. A stale one never passes."""

import re

from vllm_images.containers.building import with_health_check
from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure, Unreachable
from vllm_images.oci.image import Image
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.oci.streams import in_parallel
from vllm_images.pipeline.origin import accept, is_of_recipe
from vllm_images.plan.model import Plan
from vllm_images.workspace import Workspace

_PARALLEL_LOOKUPS = 8


def image_to_run(workspace: Workspace, plan: Plan, named: str | None) -> tuple[str, LocalImage]:
    """Return the image to start: the local copy if it is the recipe's, else the published one."""
    engine, reporter = workspace.require_engine(), workspace.reporter
    if named:
        if not (image := engine.find(named)):
            workspace.require_published(named)
            image = engine.pull(Reference.parse(named), None, reporter)
        if not accept(workspace, plan, image):
            reporter.say(f"warning: {named} was built from another plan than {plan.name} is now")
        return named, image
    state = f"there is no image of {plan.name} here"
    for tag in plan.locked_tags(workspace.repository):
        if found := engine.find(tag):
            if accept(workspace, plan, found):
                return tag, found
            state = f"{tag} was built from another plan"
    if workspace.registry:
        return pull_published(workspace, plan)
    raise Failure(
        f"{state}; build it with `vllm-images build {plan.name}`, or name one with --image"
    )


def pull_published(
    workspace: Workspace, plan: Plan, any_plan: bool = False
) -> tuple[str, LocalImage]:
    engine, reporter = workspace.require_engine(), workspace.reporter
    wanted, moving = (plan.locked_tags(workspace.repository)[end] for end in (0, -1))
    tag, remote = wanted, _find(workspace, wanted)
    if remote is None and wanted != moving:
        tag, remote = _from_another_release(workspace, plan, moving) or (tag, None)
    if remote is None and any_plan:
        tag, remote = moving, _find(workspace, moving)
    advice = (
        f"Publish it with `vllm-images build {plan.name} --push`, or build it here without --push."
    )
    if remote is None:
        raise Failure(f"{tag} is not published. {advice}")
    if not accept(workspace, plan, remote):
        stale = f"{tag} was built from another plan than this recipe's"
        if not any_plan:
            raise Failure(f"{stale}. {advice} `pull --any-plan` takes it as it is.")
        reporter.say(f"warning: {stale}")
    # By digest, so that a tag which moves meanwhile cannot bring another image.
    pulled = engine.pull(Reference.parse(tag).pinned(remote.digest), remote.platform, reporter)
    pulled = with_health_check(pulled, remote)
    pulled.tag([tag, moving])
    return tag, engine.find(tag) or pulled


def _from_another_release(
    workspace: Workspace, plan: Plan, moving: str
) -> tuple[str, Image] | None:
    """Look for the recipe's image under other tags, as each release has its own immutable one."""

    def matching(tag: str) -> tuple[str, Image] | None:
        image = _find(workspace, tag)
        return (tag, image) if image and is_of_recipe(workspace, plan, image) else None

    if found := matching(moving):
        return found
    try:
        listed = Repository(Reference.parse(moving), workspace.reporter).tags()
    except Unreachable as error:
        workspace.reporter.say(f"warning: cannot look for an image of another release: {error}")
        return None
    immutable = re.compile(re.escape(plan.name) + "-[0-9a-f]{12}")
    tags = [f"{workspace.repository}:{tag}" for tag in sorted(listed) if immutable.fullmatch(tag)]
    return next(filter(None, in_parallel(matching, tags, _PARALLEL_LOOKUPS)), None)


def _find(workspace: Workspace, tag: str) -> Image | None:
    return Repository(Reference.parse(tag), workspace.reporter, workspace.cache).find_image(None)
