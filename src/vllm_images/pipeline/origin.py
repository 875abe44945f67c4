"""Tell whether an image was built from a recipe as it is now."""

import dataclasses

from vllm_images.catalog.project import BUILTIN
from vllm_images.catalog.recipes import Recipe
from vllm_images.containers.image import LocalImage
from vllm_images.oci.image import Image, parse_env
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
from vllm_images.runtime.serving.environment import MORE_LIBRARIES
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
    if matches and _predates_libraries(plan.recipe, image):
        folders = plan.env[MORE_LIBRARIES]
        workspace.reporter.say(
            f"note: this image is older than the recipe's {folders} on its library path"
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
    if _predates_libraries(plan.recipe, image):
        plan = workspace.planner.plan(_as_released(plan.recipe), plan.base, plan.platform)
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


def _predates_libraries(recipe: Recipe, image: Image | LocalImage) -> bool:
    """Tell whether the image lacks a library path that a built-in recipe has gained since."""
    if MORE_LIBRARIES not in recipe.values.env or MORE_LIBRARIES in parse_env(image.settings):
        return False
    written_in = recipe.origin.find("env", MORE_LIBRARIES).where.file
    return written_in.resolve().is_relative_to((BUILTIN / "recipes").resolve())


def _as_released(recipe: Recipe) -> Recipe:
    """Return the recipe and its profiles without that library path."""
    env = {name: value for name, value in recipe.values.env.items() if name != MORE_LIBRARIES}
    return dataclasses.replace(
        recipe,
        values=recipe.values.model_copy(update={"env": env}),
        profiles={name: _as_released(each) for name, each in recipe.profiles.items()},
    )
