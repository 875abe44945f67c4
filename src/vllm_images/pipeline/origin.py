"""Tell whether an image was built from a recipe as it is now."""

import dataclasses

from vllm_images.containers.image import LocalImage
from vllm_images.oci.image import Image
from vllm_images.plan.identity import first_release_hash
from vllm_images.plan.image_config import (
    BASE_DIGEST_LABEL,
    BASE_NAME_LABEL,
    PLAN_LABEL,
    PROFILES_LABEL,
    RECIPE_LABEL,
)
from vllm_images.plan.model import Plan
from vllm_images.runtime import IMAGE_DIR
from vllm_images.sources.image import top_files
from vllm_images.workspace import Workspace


def accept(workspace: Workspace, plan: Plan, image: Image | LocalImage) -> bool:
    """Tell whether the image may stand for the plan, and say how it differs if it does."""
    base, platform = image.labels.get(BASE_NAME_LABEL) or plan.base, image.platform
    if (base, platform) == (plan.base, plan.platform):
        as_built, matches = plan, is_of_recipe(workspace, plan, image)
    else:  # it was built with --base or --platform
        as_built = workspace.planner.plan(plan.recipe, base, platform)
        # The lock's packages are for the recipe's own base, so such an image has others.
        has_others = plan.install and plan.install.resolution
        if matches := not has_others and _has_recipe(workspace, as_built, image):
            other = f"it was built on {base} ({platform}), not on the recipe's {plan.base}"
            workspace.reporter.say(f"warning: another plan: {other}")
    if matches and image.labels[PLAN_LABEL] != as_built.hash:
        workspace.reporter.say(
            "note: another release of vllm-images built this image from the same recipe and base; "
            f"`vllm-images build {plan.name}` makes one with this release's launcher and checks"
        )
    return matches


def is_of_recipe(workspace: Workspace, plan: Plan, image: Image | LocalImage) -> bool:
    """Tell whether any release built the image from this recipe on this very base."""
    on_its_base = plan.base_digest in (None, image.labels.get(BASE_DIGEST_LABEL))
    return on_its_base and image.platform == plan.platform and _has_recipe(workspace, plan, image)


def _has_recipe(workspace: Workspace, plan: Plan, image: Image | LocalImage) -> bool:
    labels = image.labels
    if not labels.get(PLAN_LABEL):  # a plain `docker build`, which no check has passed
        return False
    if plan.recipe.profiles and PROFILES_LABEL not in labels:
        # Its release had no profiles, and a built-in recipe may have gained some since.
        plain = dataclasses.replace(plan.recipe, profiles={})
        plan = workspace.planner.plan(plain, plan.base, plan.platform)
    if RECIPE_LABEL in labels:
        return labels[RECIPE_LABEL] == plan.recipe_hash
    # The first release labelled only the plan, whose hash needs the image's own runtime.
    if any(
        labels.get(key, "") != text
        for key, text in plan.config.labels.items()
        if key not in (RECIPE_LABEL, PROFILES_LABEL)
    ):
        return False
    modules, program = (
        top_files(image, f"{IMAGE_DIR}/{name}", workspace.cache, workspace.reporter)
        for name in ("vllm_images_runtime", "patch")
    )
    toolchain = workspace.planner.toolchain
    return labels[PLAN_LABEL] == first_release_hash(
        plan, toolchain, modules, program.get("patch", b"")
    )
