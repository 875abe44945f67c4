"""Drop the forms of a patch that no target uses."""

import dataclasses
from collections.abc import Sequence

from vllm_images import atomic
from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.patchwork.base import PatchBase, open_patch_base, stack_for, users_of
from vllm_images.patchwork.patch_folder import PatchFolder
from vllm_images.runtime.patching.forms import forms_of, title
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.model import Patch, Verdict
from vllm_images.workspace import Workspace


def prune_patch(workspace: Workspace, name: str, *, keep: Sequence[str] = ()) -> list[str]:
    """Drop each form without which every user's base, and each source to keep, fares the same."""
    stored = workspace.catalog.patch(name)
    forms = forms_of(stored.spec)
    if len(forms) == 1:
        return []
    patch_bases = _patch_bases(workspace, name, keep)
    wanted, kept = _results(stored.spec, patch_bases), dict(enumerate(forms))
    for number in range(len(forms)):
        others = [form for other, form in kept.items() if other != number]
        if others and _results({"name": name, "forms": others}, patch_bases) == wanted:
            del kept[number]
    dropped = [number for number in range(len(forms)) if number not in kept]
    if dropped:
        folder = PatchFolder(workspace.files, name, stored)
        for number in reversed(dropped):
            folder.drop_form(number)
        changed = workspace.with_pending(folder.changes)
        if _results(changed.catalog.patch(name).spec, patch_bases) != wanted:
            raise Failure(
                f"removing the unused forms of {name} would change what it does, so nothing was "
                "removed; edit its patch.yaml instead"
            )
        atomic.commit(workspace.files.root, changed.files.stages())
    return [title(forms, number) for number in dropped]


def _patch_bases(workspace: Workspace, name: str, keep: Sequence[str]) -> list[PatchBase]:
    users = users_of(workspace, name)
    if not (users or keep):
        raise BadInput(
            f"no target uses the patch {name}, so pass --keep with each release or image that it "
            "must still apply to"
        )
    patch_bases = [_fitting(workspace, name, target, None) for target in users]
    for typed in keep:
        # Which form a source needs may depend on the patches before this one, so try each user's.
        found, failures = [], []
        for target in [None, *users]:
            try:
                found.append(_fitting(workspace, name, target, typed))
            except Unreachable:
                raise
            except Failure as failure:
                failures.append(failure)
        if not found:
            raise failures[0]
        patch_bases += found
    return patch_bases


def _fitting(workspace: Workspace, name: str, target: str | None, typed: str | None) -> PatchBase:
    patch_base = open_patch_base(workspace, stack_for(workspace, name, target), name, typed, ())
    assert patch_base.verdict
    if patch_base.verdict.state not in ("needed", "present"):
        said = f"{name} is {patch_base.verdict.state} on {patch_base.source.label}"
        raise Failure(
            f"{said}, so it is not known which form of the patch to keep for that base; if it "
            "has drifted, rebase it first"
        )
    return patch_base


def _results(patch: Patch, patch_bases: Sequence[PatchBase]) -> list[Verdict]:
    return [dataclasses.replace(judge(patch, each.tree), form=0, detail="") for each in patch_bases]
