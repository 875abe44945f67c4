"""Find the image of exactly one recipe, in the engine or the registry. A stale one never passes."""

from vllm_images.containers.building import with_health_check
from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure
from vllm_images.oci.image import Image
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan.image_config import BASE_DIGEST_LABEL, BASE_NAME_LABEL, PLAN_LABEL
from vllm_images.plan.model import Plan
from vllm_images.workspace import Workspace


def image_to_run(workspace: Workspace, plan: Plan, named: str | None) -> tuple[str, LocalImage]:
    """Return the image to start: the local copy if it is the recipe's, else the published one."""
    engine, reporter = workspace.require_engine(), workspace.reporter
    if named:
        if not (image := engine.find(named)):
            workspace.require_published(named)
            image = engine.pull(Reference.parse(named), None, reporter)
        if not _is_of_recipe(workspace, plan, image):
            reporter.say(f"warning: {named} was built from another plan than {plan.name} is now")
        return named, image
    state = f"there is no image of {plan.name} here"
    for tag in plan.locked_tags(workspace.repository):
        if found := engine.find(tag):
            if _is_of_recipe(workspace, plan, found):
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
    tags = plan.locked_tags(workspace.repository)
    advice = (
        f"Publish it with `vllm-images build {plan.name} --push`, or build it here without --push."
    )
    remote = Repository(Reference.parse(tags[0]), reporter).find_image(None)
    if remote is None and any_plan:
        tags = tags[-1:]
        remote = Repository(Reference.parse(tags[0]), reporter).find_image(None)
    if remote is None:
        raise Failure(f"{tags[0]} is not published. {advice}")
    if not _is_of_recipe(workspace, plan, remote):
        stale = f"{tags[0]} was built from another plan than this recipe's"
        if not any_plan:
            raise Failure(f"{stale}. {advice} `pull --any-plan` takes it as it is.")
        reporter.say(f"warning: {stale}")
    # By digest, so that a tag which moves meanwhile cannot bring another image.
    pulled = engine.pull(Reference.parse(tags[0]).pinned(remote.digest), remote.platform, reporter)
    with_health_check(pulled, remote).tag(tags)
    return tags[0], engine.find(tags[0]) or pulled


def _is_of_recipe(workspace: Workspace, plan: Plan, image: Image | LocalImage) -> bool:
    """Tell whether the image is the plan's. One built with --base or --platform counts too."""
    labels, platform = image.labels, image.platform
    base = labels.get(BASE_NAME_LABEL) or plan.base
    if (base, platform) == (plan.base, plan.platform):
        on_its_base = plan.base_digest in (None, labels.get(BASE_DIGEST_LABEL))
        return labels.get(PLAN_LABEL) == plan.hash and on_its_base
    if labels.get(PLAN_LABEL) != workspace.planner.plan(plan.recipe, base, platform).hash:
        return False
    other = f"it was built on {base} ({platform}), not on the recipe's {plan.base}"
    workspace.reporter.say(f"warning: another plan: {other}")
    return True
