"""Work out the two hashes of an image: its recipe's, and its whole plan's.

The plan's hash also covers this release's runtime and template, and gives the immutable tag.
The recipe's hash must come out the same in every later release, or published images are orphaned.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence

from vllm_images.plan.model import ContextFile, json_file
from vllm_images.runtime.patching.judge import essence
from vllm_images.runtime.patching.model import Patch
from vllm_images.runtime.serving.caches import IMAGE_ID

# A project may have copied the first built-in template, which adds no step of its own.
FIRST_TEMPLATE_HASH = "c9982ade5fec75e677a65d3dfb504e483b1802885c30661c780cd105c21624e4"


def plan_hash(files: Mapping[str, ContextFile]) -> str:
    digest = hashlib.sha256()
    for name, file in sorted(files.items()):
        digest.update(f"{name!a} {file.mode:o} {len(file.content)}\n".encode() + file.content)
    return digest.hexdigest()


def recipe_hash(
    files: Mapping[str, ContextFile],
    patches: Sequence[Patch],
    description: str,
    own_steps: Sequence[str],
) -> str:
    """Hash the files that come from the recipe, with what it adds to the Dockerfile."""
    added = ContextFile(json.dumps([description, own_steps]).encode(), None)
    bare = {
        name: files[name]._replace(content=json_file(essence(each)))
        for each in patches
        if (name := f"patches/{each['name']}.json")
    }
    return plan_hash({**files, **bare, "Dockerfile": added})


def without_image_id(steps: Sequence[str]) -> list[str]:
    """Return a template's steps as they count for the recipe's hash."""
    counted: list[str] = []
    for step in steps:
        rest = re.sub(rf'[\s\\]+{IMAGE_ID}="[^"]*"$', "", step)
        if rest == step:
            counted.append(step)
        elif rest != "ENV":
            counted.insert(-1, rest)  # before the ARG that the id needs
    return counted
