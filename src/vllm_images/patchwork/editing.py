"""Write a patch's base into a work tree, for editing or for resolving a conflict."""

import fnmatch
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vllm_images import atomic
from vllm_images.catalog.lock import pin_of
from vllm_images.errors import BadInput, NotFound, shown
from vllm_images.patchwork import work_tree
from vllm_images.patchwork.base import PatchBase, PatchStack
from vllm_images.patchwork.rebasing import MergeAttempt
from vllm_images.patchwork.work_tree import Origin
from vllm_images.runtime import PLUGIN_PREFIX
from vllm_images.runtime.patching.tree import Changes, package_of, to_text
from vllm_images.sources.browsing import all_files, python_files, read_all
from vllm_images.workspace import Workspace

_WORK = ".work"


def folder_for(workspace: Workspace, name: str, typed: Path | None) -> Path:
    if typed and typed.resolve().is_relative_to(workspace.files.root / "recipes/patches"):
        raise BadInput(f"{typed} is where patches are stored; give --dir another folder to edit in")
    return typed.absolute() if typed else workspace.files.own(f"{_WORK}/{name}")


def base_of(workspace: Workspace, target: str) -> str:
    """Return a target's base and its pin, even if the target lists a patch that is yet to be."""
    values = workspace.catalog.recipe(target).values
    pin = pin_of(workspace.planner.pins, values.base, values.platform, target)
    return f"{values.base} {pin and pin.digest}"


def save_command(workspace: Workspace, name: str, folder: Path) -> str:
    is_usual = folder == workspace.files.root / _WORK / name
    option = [] if is_usual else ["--dir", shown(folder)]
    return shlex.join(["vllm-images", "patch", "save", name, *option])


def lay_out(
    workspace: Workspace,
    folder: Path,
    stack: PatchStack,
    name: str,
    patch_base: PatchBase,
    changes: Changes,
    patterns: Sequence[str] = (),
    **saving: Any,
) -> None:
    """Write the Python files, and any others that a patch changes or a pattern names."""
    tree, named = (
        patch_base.tree,
        {*stack.request.search.packages, *patch_base.source.plugins, *map(package_of, changes)},
    )
    packages = [p for p in sorted(named) if tree.has_package(p) and not p.startswith(PLUGIN_PREFIX)]
    paths = {path for package in packages for path in python_files(tree, package)}
    paths |= {path for path in (*tree.changes, *changes) if package_of(path) in packages}
    every = [path for package in packages for path in all_files(tree, package)] if patterns else []
    for pattern in patterns:
        if not (matches := fnmatch.filter(every, pattern)):
            raise NotFound(f"no file of {patch_base.source.label} matches {pattern}")
        paths.update(matches)
    earlier = {path: new if new is None else to_text(new) for path, new in tree.changes.items()}
    target = stack.request.target
    source, companions = patch_base.source.address, list(patch_base.companions)
    origin = Origin(name, source, companions, target, packages, earlier, **saving)
    work_tree.write(folder, origin, read_all(tree, paths), changes)
    ignore = folder.parent / ".gitignore"
    if folder.parent == workspace.files.root / _WORK and not os.path.lexists(ignore):
        atomic.write(ignore, b"*\n")


def lay_out_conflict(
    workspace: Workspace,
    folder: Path,
    stack: PatchStack,
    name: str,
    patch_base: PatchBase,
    attempt: MergeAttempt,
) -> None:
    assert attempt.merged is not None
    saving: dict[str, Any] = {
        "form_keys": attempt.form_keys,
        "conflicted": [c.path for c in attempt.conflicts],
    }
    lay_out(
        workspace,
        folder,
        stack,
        name,
        patch_base,
        attempt.merged,
        carries=attempt.carries,
        **saving,
    )
