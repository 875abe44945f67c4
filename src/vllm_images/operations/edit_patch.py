"""Write a source into a folder, with a patch applied, for editing."""

from collections.abc import Sequence
from pathlib import Path

from vllm_images.errors import BadInput, Failure, NotFound, shown
from vllm_images.patchwork.base import PatchBase, only_user, open_patch_base, stack_for, users_of
from vllm_images.patchwork.editing import base_of, folder_for, lay_out
from vllm_images.patchwork.storing import form_digest
from vllm_images.patchwork.work_tree import require_free
from vllm_images.plan.request import BaseRequest
from vllm_images.runtime.locating.distributions import import_name
from vllm_images.runtime.patching.forms import forms_of, is_mergeable
from vllm_images.runtime.patching.judge import judge, judge_conditions
from vllm_images.runtime.patching.model import Patch, Verdict
from vllm_images.runtime.patching.tree import package_of
from vllm_images.workspace import Workspace


def edit_patch(
    workspace: Workspace,
    name: str,
    *,
    against: str | None = None,
    companions: Sequence[str] = (),
    target: str | None = None,
    directory: Path | None = None,
    packages: Sequence[str] = (),
    files: Sequence[str] = (),
) -> Path:
    """Write a work tree in which `git diff` shows the patch, and return its folder."""
    workspace.files.own(f"recipes/patches/{name}")
    stored, folder = workspace.catalog.find_patch(name), folder_for(workspace, name, directory)
    if stored and ("plugin" in stored.spec or "script" in stored.spec):
        raise BadInput(
            f"{name} is a plugin or a script, not a change to vLLM's files; edit it directly in "
            f"{shown(stored.manifest.parent)}"
        )
    require_free(folder)
    target = target or (None if against else only_user(workspace, name, "--against"))
    wanted = [*map(import_name, packages), *filter(str.isidentifier, map(package_of, files))]
    stack = stack_for(workspace, name, target, wanted)
    patch_base = open_patch_base(workspace, stack, name, against, companions)
    if absent := [each for each in wanted if not patch_base.tree.has_package(each)]:
        raise NotFound(f"{patch_base.source.label} does not contain {', '.join(absent)}")
    if patch_base.source.image.doubt:
        workspace.reporter.warn(
            f"the server may import another copy of these files, as {patch_base.source.image.doubt}"
        )
    verdict = _applied(workspace, stored.spec, patch_base) if stored else None
    form = forms_of(stored.spec)[verdict.form] if stored and verdict else None
    lay_out(
        workspace,
        folder,
        stack,
        name,
        patch_base,
        verdict.changes if verdict else {},
        files,
        is_new=stored is None,
        replaces=form and form_digest(form),
        form_keys={"made_for": patch_base.title},
        bases=_bases_like(workspace, name, patch_base, stack.request if against is None else None),
    )
    return folder


def _bases_like(
    workspace: Workspace, name: str, patch_base: PatchBase, own: BaseRequest | None
) -> dict[str, str]:
    """Return the targets that the edit is for, so that `save` can tell if they have moved on."""
    targets = [*users_of(workspace, name), *([own.target] if own and own.target else [])]
    names = {patch_base.source.label, patch_base.source.address, own and own.name}
    bases = {each: base_of(workspace, each) for each in targets}
    return {each: base for each, base in bases.items() if base.rpartition(" ")[0] in names}


def _applied(workspace: Workspace, patch: Patch, patch_base: PatchBase) -> Verdict | None:
    """Return the verdict of the form that applies, if any does. Refuse a source of no use."""
    decide = judge if is_mergeable(patch) else judge_conditions
    verdict = decide(patch, patch_base.tree, patch_base.source.image.record)
    if verdict is None or verdict.state == "needed":
        return verdict
    said = f"{verdict.name} is {verdict.state} on {patch_base.source.label}"
    if verdict.state not in ("drifted", "error"):
        advice = "edit it against a base to which it still applies"
        raise Failure(f"{said}; {advice}\n{verdict.detail}".rstrip())
    workspace.reporter.warn(
        f"{said}, so the files do not have the patch applied, and saving adds your edits as a "
        "new form. To have the patch merged for you, use `patch rebase`. If it depends on "
        "earlier patches, pass --target"
    )
    return None
