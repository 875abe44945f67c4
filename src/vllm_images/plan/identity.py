"""Work out the two hashes of an image: its recipe's, and its whole plan's.

The plan's hash also covers this release's runtime and template, and gives the immutable tag.
The recipe's hash must come out the same in every later release, or published images are orphaned.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence

from vllm_images.plan.model import ContextFile


def plan_hash(files: Mapping[str, ContextFile]) -> str:
    digest = hashlib.sha256()
    for name, file in sorted(files.items()):
        digest.update(f"{name!a} {file.mode:o} {len(file.content)}\n".encode() + file.content)
    return digest.hexdigest()


def recipe_hash(
    files: Mapping[str, ContextFile], description: str, own_steps: Sequence[str]
) -> str:
    """Hash the files that come from the recipe, with what it adds to the Dockerfile."""
    added = ContextFile(json.dumps([description, own_steps]).encode(), None)
    return plan_hash({**files, "Dockerfile": added})
