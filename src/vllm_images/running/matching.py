"""Find the image of exactly one recipe, in the engine or the registry. A stale one never passes."""

import re
from contextlib import suppress

from vllm_images.containers.building import with_health_check
from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure, Unreachable
from vllm_images.net.threads import in_parallel
from vllm_images.oci.image import Image
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference, as_layout
from vllm_images.oci.registry import Repository
from vllm_images.plan.about import ABOUT_LABELS
from vllm_images.plan.image_config import (
    BASE_DIGEST_LABEL,
    BASE_NAME_LABEL,
    PLAN_LABEL,
    RECIPE_LABEL,
    TARGET_LABEL,
)
from vllm_images.plan.model import Launch, Plan
from vllm_images.progress import SILENT
from vllm_images.running.named import open_named
from vllm_images.workspace import Workspace

_PARALLEL_LOOKUPS = 8


def image_to_run(workspace: Workspace, plan: Plan, named: str | None) -> tuple[str, LocalImage]:
    """Return the image to start: the local copy if it is the recipe's, else the published one."""
    engine, reporter = workspace.require_engine(), workspace.reporter
    if named:
        if as_layout(named).startswith(LAYOUT_PREFIX):
            image = open_named(workspace, named).pulled()
        elif found := engine.find(named):
            image = found
        else:
            workspace.require_published(named)
            image = engine.pull(Reference.parse(named), None, reporter)
        if not accept(workspace, plan, image):
            reporter.warn(
                f"{named} is out of date: the recipe {plan.name} has changed since it was built. "
                f"It is used as it is; `vllm-images build {plan.name}` makes a current one"
            )
        _warn_of_target(workspace, plan, named, image)
        return named, image
    state = f"the local engine has no image of {plan.name}"
    for tag in plan.locked_tags(workspace.repository):
        if found := engine.find(tag):
            if accept(workspace, plan, found):
                return tag, found
            state = f"{tag} is out of date: the recipe has changed since it was built"
    if workspace.registry:
        return pull_published(workspace, plan)
    raise Failure(
        f"{state}; build it with `vllm-images build {plan.name}`, or name one with --image"
    )


def warn_of_another_target(workspace: Workspace, plan: Launch, named: str) -> None:
    """Look at an image that is only to be printed, where the engine or its registry soon tells."""
    with suppress(Failure):
        engine = workspace.engine
        image: Image | LocalImage | None = engine.find(named) if engine else None
        if not (image or workspace.is_local_name(named)):
            quiet = Repository(Reference.parse(named), SILENT, workspace.cache, is_essential=False)
            image = quiet.find_image(None)
        if image:
            _warn_of_target(workspace, plan, named, image)


def _warn_of_target(
    workspace: Workspace, plan: Launch, named: str, image: Image | LocalImage
) -> None:
    if (target := image.labels.get(TARGET_LABEL) or plan.name) != plan.name:
        workspace.reporter.warn(
            f"{named} was built for the target {target}, but is started with the devices, nodes "
            f"and mounts of {plan.name}; to use its own, run `vllm-images run {named}`"
        )


def find_published(
    workspace: Workspace, plan: Plan, any_plan: bool = False
) -> tuple[list[str], Image]:
    """Return the recipe's published image, with its own tag and then the moving one."""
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
        raise Failure(f"{tag} is not published. {advice} {_other_image(moving)}")
    if not accept(workspace, plan, remote):
        stale = f"{tag} is out of date: the recipe has changed since it was built"
        if not any_plan:
            raise Failure(f"{stale}. {advice} {_other_image(tag)}")
        workspace.reporter.warn(stale)
    return list(dict.fromkeys([tag, moving])), remote


def pull_published(
    workspace: Workspace, plan: Plan, any_plan: bool = False
) -> tuple[str, LocalImage]:
    engine, reporter = workspace.require_engine(), workspace.reporter
    tags, remote = find_published(workspace, plan, any_plan)
    tag = tags[0]
    # By digest, so that a tag which moves meanwhile cannot bring another image.
    pulled = engine.pull(Reference.parse(tag).pinned(remote.digest), remote.platform, reporter)
    pulled = with_health_check(pulled, remote)
    pulled.tag(tags)
    return tag, engine.find(tag) or pulled


def _other_image(tag: str) -> str:
    return (
        "To use an image of an earlier recipe or release as it is, run `pull --any-plan` or "
        f"`vllm-images run {tag}`."
    )


def _from_another_release(
    workspace: Workspace, plan: Plan, moving: str
) -> tuple[str, Image] | None:
    """Look for the recipe's image under other tags, as each release has its own immutable one."""

    def matching(tag: str) -> tuple[str, Image] | None:
        image = _find(workspace, tag)
        return (tag, image) if image and is_of_recipe(plan, image) else None

    if found := matching(moving):
        return found
    try:
        listed = Repository(Reference.parse(moving), workspace.reporter).tags()
    except Unreachable as error:
        workspace.reporter.warn(
            f"cannot look in the registry for an image that an earlier vllm-images built: {error}"
        )
        return None
    immutable = re.compile(re.escape(plan.name) + "-[0-9a-f]{12}")
    tags = [f"{workspace.repository}:{tag}" for tag in sorted(listed) if immutable.fullmatch(tag)]
    return next(filter(None, in_parallel(matching, tags, _PARALLEL_LOOKUPS)), None)


def _find(workspace: Workspace, tag: str) -> Image | None:
    return Repository(Reference.parse(tag), workspace.reporter, workspace.cache).find_image(None)


def accept(workspace: Workspace, plan: Plan, image: Image | LocalImage) -> bool:
    """Tell whether the image may stand for the plan, and say how it differs if it does."""
    base, platform = image.labels.get(BASE_NAME_LABEL) or plan.base, image.platform
    if (base, platform) == (plan.base, plan.platform):
        as_built, matches = plan, is_of_recipe(plan, image)
    else:  # it was built with --base or --platform
        as_built = workspace.planner.plan(plan.recipe, base, platform)
        # The lock's packages are for the recipe's own base, so such an image has others.
        has_others = plan.install and plan.install.resolution
        if matches := not has_others and _has_recipe(as_built, image):
            workspace.reporter.warn(
                f"this image was built on {base} ({platform}), not on the recipe's {plan.base}"
            )
    ours = as_built.config.labels
    if matches and any(image.labels.get(key, ours[key]) != ours[key] for key in ABOUT_LABELS):
        workspace.reporter.note(
            "the recipe's `run` settings, evidence or memory figures have changed since this "
            f"image was built; run `vllm-images build {plan.name}` to record the new ones"
        )
    elif matches and image.labels[PLAN_LABEL] != as_built.hash:
        workspace.reporter.note(
            "this image was built from the same recipe and base by another release of "
            f"vllm-images; run `vllm-images build {plan.name}` to get this release's launcher "
            "and checks"
        )
    return matches


def is_of_recipe(plan: Plan, image: Image | LocalImage) -> bool:
    """Tell whether any release built the image from this recipe on this very base."""
    on_its_base = plan.base_digest in (None, image.labels.get(BASE_DIGEST_LABEL))
    return on_its_base and image.platform == plan.platform and _has_recipe(plan, image)


def _has_recipe(plan: Plan, image: Image | LocalImage) -> bool:
    """A plain `docker build`, which no check has passed, has no label for its plan."""
    return bool(image.labels.get(PLAN_LABEL)) and image.labels.get(RECIPE_LABEL) == plan.recipe_hash
