"""Turn changes to a tree into a form of a patch, and prove that it gives them back."""

import hashlib
import json
import re
from typing import Any

from vllm_images.catalog.patches import LoadedPatch
from vllm_images.catalog.recipes import Catalog
from vllm_images.catalog.text import Pending
from vllm_images.errors import BadInput, Failure
from vllm_images.patchwork.patch_folder import Kind, PatchFolder
from vllm_images.runtime.patching.forms import MERGEABLE, forms_of
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.model import Patch
from vllm_images.runtime.patching.tree import Changes, Tree
from vllm_images.workspace import Workspace


def form_digest(form: Patch) -> str:
    """Return a hash of what a form changes, whatever its conditions and description."""
    change = json.dumps([form.get(kind) for kind in MERGEABLE], sort_keys=True)
    return hashlib.sha256(change.encode()).hexdigest()


def short_digest(form: Patch) -> str:
    """Return the hash by which `same_as` names a form."""
    return form_digest(form)[:12]


def store(
    workspace: Workspace,
    name: str,
    stored: LoadedPatch | bytes,
    before: Tree,
    changes: Changes,
    place: int | dict[str, Any],
) -> tuple[Pending, Patch]:
    """Return the files to write, and the form. `place` is one to replace, or a new one's keys."""
    was_files = False
    if isinstance(place, int) and isinstance(stored, LoadedPatch):
        was_files = "files" in forms_of(stored.spec)[place]
    # A diff holds only text, and `files` cannot delete.
    kinds: list[Kind] = ["files", "diff"] if was_files else ["diff", "files"]
    kinds = ["diff"] if None in changes.values() else kinds
    binary = next((path for path, new in changes.items() if new and b"\0" in new), None)
    if binary and "files" not in kinds:
        raise Failure(f"one patch cannot both delete a file and hold the binary {binary}; use two")
    causes, changes = [], dict(sorted(changes.items()))
    for kind in kinds:
        folder = PatchFolder(workspace.files, name, stored)
        if isinstance(place, int):
            folder.replace_form(place, kind, before, changes)
        else:
            folder.add_form(kind, before, changes, place)
        files = workspace.files.with_pending(folder.changes)
        try:
            patch = Catalog(files).patch(name).spec
        except BadInput as error:
            causes.append(str(error))
            continue
        verdict = judge(patch, before)
        if verdict.state == "needed" and verdict.changes == changes:
            if kind == "files" and causes:
                cause = re.sub(r"^\S+:\d+: ", "", causes[0]).removesuffix("; add it with `files`")
                workspace.reporter.warn(
                    f"{name} is stored as whole files, so it applies only to a base with exactly "
                    f"the same originals. A diff cannot hold it: {cause}"
                )
            return files.pending, forms_of(patch)[verdict.form]
        causes.append(f"it would be {verdict.state}: {verdict.detail or 'with another result'}")
    raise Failure(f"cannot store this in {name}: {causes[0]}")
