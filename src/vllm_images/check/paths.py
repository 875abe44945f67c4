"""Report each path that a recipe reads, and that neither its image nor its mounts provide."""

import glob
from collections.abc import Iterator

from vllm_images.check.mounts import mounted
from vllm_images.check.problems import ERROR, UNCHECKED, WARNING, Problem
from vllm_images.plan.model import Plan
from vllm_images.runtime.patching.tree import Overlay
from vllm_images.sources import Source
from vllm_images.sources.inputs import CHAT_TEMPLATE, TEMPLATES, Input, is_mounted, recipe_inputs


def path_problems(plan: Plan, source: Source, patched: Overlay, unseen: str) -> Iterator[Problem]:
    mounts = mounted(plan)
    # What the build itself adds is as good as a mount.
    mounts += [file.destination for file in plan.files.values() if file.destination]
    mounts += plan.added
    mounts += [
        at for path, new in patched.changes.items() if new and (at := source.image.place_of(path))
    ]
    unknown: dict[str, list[str]] = {}
    for each in recipe_inputs(plan.recipe):
        if is_mounted(each.path, mounts) or _is_built_in(each, patched):
            continue
        place = source.image.locate(each.path)
        if place is None:
            unknown.setdefault(each.subject, []).append(str(each))
        elif place.elsewhere and not is_mounted(place.path, mounts):
            message = f"{each} is not in the image, but {place.elsewhere} is; use that path"
            yield Problem(UNCHECKED if unseen else ERROR, each.subject, message, "missing-path")
        elif not place.exists and not is_mounted(place.path, mounts):
            is_glob = glob.has_magic(str(each))
            lack = (
                f"nothing matches {each} in the image or"
                if is_glob
                else f"{each} is not in the image or"
            )
            message = f"{lack} under `run.mounts` ({unseen or 'it must be mounted at start'})"
            yield Problem(UNCHECKED if unseen else WARNING, each.subject, message, "missing-path")
    for subject, paths in unknown.items():
        message = (
            f"cannot look for {', '.join(paths)}, as only an image has such files; check against "
            "the image"
        )
        yield Problem(UNCHECKED, subject, message, "missing-path")


def _is_built_in(each: Input, tree: Overlay) -> bool:
    is_name = each.subject == CHAT_TEMPLATE and "/" not in each.path
    return is_name and tree.read(f"{TEMPLATES}/{each}") is not None
