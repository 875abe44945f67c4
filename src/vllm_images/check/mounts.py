"""Find what a recipe's mounts would hide in its image."""

import glob
import re
from collections.abc import Collection, Iterator
from posixpath import normpath

from vllm_images.catalog.mounts import Mount
from vllm_images.check.problems import ERROR, OUR_RULE, WARNING, Problem, of_entry
from vllm_images.models.location import model_cache
from vllm_images.plan.model import Plan
from vllm_images.runtime import IMAGE_DIR
from vllm_images.sources import Source
from vllm_images.sources.inputs import is_mounted

_MOUNTS = "run.mounts"
_IN_A_PACKAGE = re.compile(r"/(?:site|dist)-packages(/.*|$)")


def mounted(plan: Plan) -> list[str]:
    """Return the places in the container that `run` mounts, the model cache among them."""
    cache = model_cache(plan.env)
    return [
        plan.env.get(cache.variable, cache.path),
        *(Mount.parse(each).path for each in plan.recipe.values.run.mounts),
    ]


def mount_problems(plan: Plan, source: Source, patched: Collection[str]) -> Iterator[Problem]:
    for mount in mounted(plan):
        for path in [each for each in plan.added if is_mounted(glob.escape(each), [mount])][:1]:
            yield of_entry(
                WARNING,
                ("files", path),
                f"`run` mounts {mount} over it, so the server would not see it",
                "mount",
            )
        if problem := _hiding(normpath(mount), plan, source, patched):
            yield problem


def _hiding(mount: str, plan: Plan, source: Source, patched: Collection[str]) -> Problem | None:
    image = source.image
    real = place.path if (place := image.locate(glob.escape(mount))) else mount
    if _covers(real, f"{IMAGE_DIR}/serve") or _covers(IMAGE_DIR, real):
        return Problem(
            ERROR,
            _MOUNTS,
            f"the mount {mount} hides the launcher's files in {IMAGE_DIR}; mount it elsewhere",
            "mount",
        )
    for path in sorted(patched):
        if (at := image.place_of(path)) and _covers(real, at):
            remedy = "remove the mount, and make its change a patch"
            return Problem(
                ERROR,
                _MOUNTS,
                f"{OUR_RULE}{mount} hides the patched {at}; {remedy}",
                "hidden-patch",
            )
    inside = _IN_A_PACKAGE.search(real)
    if inside or any(_covers(real, each) or _covers(each, real) for each in image.roots):
        hidden = [each for each in patched if inside and _covers(inside[1], f"/{each}")]
        what = f"may hide the patched {hidden[0]}" if hidden else "hides installed code"
        cause = (
            f"{mount} {what}, so the server runs files that were not checked; replace the mount "
            "with a patch"
        )
        return Problem(WARNING, _MOUNTS, cause, "mount")
    searched = plan.env.get("PYTHONPATH", "").split(":") if patched else []
    if any(each and _covers(mount, normpath(each)) for each in searched):
        cause = f"{mount} is on PYTHONPATH, so a package in it would replace the patched one"
        return Problem(WARNING, _MOUNTS, cause, "mount")
    return None


def _covers(folder: str, path: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
