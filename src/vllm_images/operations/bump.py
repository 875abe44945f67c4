"""Move targets to a new base, with their patches, the lock and images/."""

import os
from collections.abc import Sequence
from pathlib import Path

from vllm_images import atomic
from vllm_images.catalog.lock import FILE_NAME, dump_lock
from vllm_images.errors import BadInput, suggestion
from vllm_images.oci.reference import Reference
from vllm_images.operations.lock import relocked
from vllm_images.operations.render import REVIEWED_FILES, differences
from vllm_images.patchwork.base import PatchStack
from vllm_images.patchwork.bumping import findings
from vllm_images.patchwork.bumping.carrying import OldBases, RebaseResult, carry_patches
from vllm_images.patchwork.bumping.moving import Move, followed, move
from vllm_images.patchwork.bumping.retiring import retire
from vllm_images.patchwork.bumping.summary import Bumped
from vllm_images.patchwork.editing import folder_for, lay_out_conflict
from vllm_images.patchwork.work_tree import require_free
from vllm_images.workspace import Workspace


def bump(
    workspace: Workspace,
    *targets: str,
    to: str | None = None,
    start: str | None = None,
    only: bool = False,
    dry_run: bool = False,
    drop: Sequence[str] = (),
) -> Bumped:
    """Work the whole change out in memory, and write it only if every patch has come along."""
    workspace.files.own(FILE_NAME)
    if not targets:
        raise BadInput("name the targets to bump")
    named = workspace.plans(targets)
    base = workspace.image_name(to) if to else followed([plan.recipe for plan in named])
    moved, moves = move(workspace, named, base, only)
    listed = {patch["name"] for each in moves for patch in each.new.patches}
    for name in (each for each in drop if each not in listed):
        raise BadInput(
            "--drop: none of the targets being bumped has the patch "
            f"{name}{suggestion(name, listed)}"
        )
    if not moves:
        return Bumped(base, [], [], [], [], written=False)
    old = OldBases(workspace, start)
    carried, results = carry_patches(moved, moves, old, drop)
    bases = findings.moved_bases(carried, moves, old)
    if any(result.outcome == "conflict" for result in results):
        folders = {} if dry_run else _lay_out_conflicts(workspace, results)
        outcomes = findings.patch_outcomes(workspace, results, folders)
        return Bumped(base, bases, outcomes, [], [], written=False)
    changed = retire(carried, results)
    settings = findings.settings(changed, moves, old)
    defaults = findings.changed_defaults(changed, moves, old)
    files = _write(workspace, changed, moves, dry_run)
    outcomes = findings.patch_outcomes(changed, results, {})
    return Bumped(base, bases, outcomes, settings, files, not dry_run, defaults)


def _lay_out_conflicts(workspace: Workspace, results: Sequence[RebaseResult]) -> dict[str, Path]:
    """Write a work tree for each patch in conflict, as its first target met it."""
    firsts = {each.patch: each for each in reversed(results) if each.attempt.merged is not None}
    folders = {name: folder_for(workspace, name, None) for name in firsts}
    for folder in folders.values():
        require_free(folder)
    for name, result in firsts.items():
        lay_out_conflict(
            workspace,
            folders[name],
            PatchStack.of(result.plan),
            name,
            result.patch_base,
            result.attempt,
        )
    return folders


def _write(
    workspace: Workspace, changed: Workspace, moves: Sequence[Move], dry_run: bool
) -> list[str]:
    """Lock and render, write all that differs, and return the paths that a review will show."""
    root, (written, deleted) = workspace.files.root, changed.files.stages()
    both, final = {}, {}
    pinned = [each.new.name for each in moves if each.new.pin]
    if pinned or any(each.new.name in changed.planner.installs for each in moves):
        # A mirrored base stays mirrored, but a dry run pushes nothing.
        copies = (each.old.pin.mirror for each in moves if each.old.pin and not dry_run)
        copy = next(filter(None, copies), None)
        mirror = copy and Reference.parse(copy).name.rpartition("/")[0]
        lock = relocked(changed, list(map(changed.plan, pinned)), mirror=mirror)
        changed.planner.pins, changed.planner.installs = lock.pins, lock.installs
        both[root / FILE_NAME] = dump_lock(lock._replace(pins=lock.pins | workspace.planner.pins))
        final[root / FILE_NAME] = dump_lock(lock)
    rendered, images, modes = differences(root / "images", changed.plans())
    # At each step, every recipe has its pin and every patch its files.
    patches = {p: new for p, new in written.items() if p.is_relative_to(root / "recipes/patches")}
    recipes = {path: new for path, new in written.items() if path not in patches}
    if not dry_run:
        atomic.commit(root, [patches, both, recipes, final, images, deleted], modes)
    reviewed = (each.path for each in rendered if each.path.name in REVIEWED_FILES)
    return sorted(os.path.relpath(path, root) for path in (*written, *deleted, *final, *reviewed))
