"""Work out the two hashes of an image: its recipe's, and its whole plan's.

The plan's hash also covers this release's runtime and template, and gives the immutable tag.
The recipe's hash must come out the same in every later release, or published images are orphaned.
"""

import functools
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from vllm_images.catalog.toolchain import BUILTIN_TEMPLATE, Toolchain
from vllm_images.errors import BadInput
from vllm_images.plan.dockerfile import Renderer
from vllm_images.plan.model import ContextFile, Plan, json_file
from vllm_images.runtime.patching.judge import essence
from vllm_images.runtime.patching.model import Patch
from vllm_images.runtime.serving.caches import IMAGE_ID


@functools.cache
def first_release_template() -> tuple[str, Path]:
    path = Path(__file__).with_name("first_release.j2")
    return path.read_text(encoding="utf-8"), path


def plan_hash(files: Mapping[str, ContextFile]) -> str:
    digest = hashlib.sha256()
    for name, file in sorted(files.items()):
        digest.update(f"{name!a} {file.mode:o} {len(file.content)}\n".encode() + file.content)
    return digest.hexdigest()


def without_sections(
    files: Mapping[str, ContextFile], patches: Sequence[Patch]
) -> dict[str, ContextFile]:
    """Return the files with each patch as the first release wrote it."""
    contents = {f"patches/{each['name']}.json": json_file(essence(each)) for each in patches}
    return {
        name: file._replace(content=contents.get(name, file.content))
        for name, file in files.items()
    }


def without_image_id(steps: Sequence[str]) -> list[str]:
    """Return a template's steps as they stood before images held their id, so that hashes stay."""
    earlier: list[str] = []
    for step in steps:
        rest = re.sub(rf'[\s\\]+{IMAGE_ID}="[^"]*"$', "", step)
        if rest == step:
            earlier.append(step)
        elif rest != "ENV":
            earlier.insert(-1, rest)  # it came before the ARG that the id needs
    return earlier


def recipe_hash(
    files: Mapping[str, ContextFile], description: str, own_steps: Sequence[str]
) -> str:
    """Hash the files that come from the recipe, with what it adds to the Dockerfile."""
    added = ContextFile(json.dumps([description, own_steps]).encode(), None)
    return plan_hash({**files, "Dockerfile": added})


def first_release_hash(
    plan: Plan, toolchain: Toolchain, modules: Mapping[str, bytes], program: bytes
) -> str | None:
    """Return the plan's hash as release 0.1.0 made it, whose images hold no recipe's hash.

    That release's template is kept here. Its runtime `modules` and its `patch` program come from
    the image in question.
    """
    today, then = toolchain.templates[BUILTIN_TEMPLATE], first_release_template()
    renderer = Renderer(
        {name: then if each == today else each for name, each in toolchain.templates.items()}
    )
    try:
        dockerfile = renderer.render(
            plan.recipe.values.template, plan.template_values, plan.recipe.origin.where
        )
    except BadInput:  # the project's template is newer than that release
        return None
    files = {name: file for name, file in plan.files.items() if not name.startswith("runtime/")}
    files = without_sections(files, plan.patches)
    files |= {
        f"runtime/vllm_images_runtime/{name}": ContextFile(text, None)
        for name, text in modules.items()
    }
    as_copied = b"#!python3 -ISB\n" + program.partition(b"\n")[2]
    files["runtime/patch"] = ContextFile(as_copied, None, 0o755)
    return plan_hash(files | {"Dockerfile": ContextFile(dockerfile.encode(), None)})
