"""Store the edits in a work tree as their patch."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_images import atomic
from vllm_images.catalog.diff_paths import why_dropped
from vllm_images.catalog.patches import LoadedPatch
from vllm_images.catalog.text import Pending
from vllm_images.catalog.yaml_edit import YamlEditor
from vllm_images.check.patches.findings import new_findings
from vllm_images.errors import BadInput, Failure, shown
from vllm_images.patchwork.base import PatchBase, open_patch_base, open_source, stack_for, users_of
from vllm_images.patchwork.editing import base_of, folder_for
from vllm_images.patchwork.patch_folder import PatchFolder, new_manifest, usual_description
from vllm_images.patchwork.rebasing import described, rebase
from vllm_images.patchwork.storing import form_digest, short_digest, store
from vllm_images.patchwork.work_tree import Origin, WorkTree
from vllm_images.runtime.patching.compiling import compile_error
from vllm_images.runtime.patching.conditions import all_hold
from vllm_images.runtime.patching.forms import forms_of
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.model import Patch, Verdict
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.patching.tree import Changes, Overlay, Tree, to_bytes
from vllm_images.workspace import Workspace


@dataclass(frozen=True)
class Saved:
    folder: Path  # the patch's
    files: list[str]  # that the patch changes
    written: list[Path]  # none if it already made these very changes
    resolves_conflict: bool = False


def save_patch(
    workspace: Workspace,
    name: str,
    *,
    directory: Path | None = None,
    description: str | None = None,
    upstream: str | None = None,
    force: bool = False,
) -> Saved:
    """Replace the form that was edited, or add one, and keep all else that the patch says."""
    stored = workspace.catalog.find_patch(name)
    work = WorkTree(folder_for(workspace, name, directory))
    origin = work.origin
    if origin.patch != name:
        raise BadInput(
            f"{shown(work.folder)} is the work tree of the patch {origin.patch}, not of {name}; "
            "save that patch, or pass another --dir"
        )
    patch_base = _reopened(workspace, origin)
    before = patch_base.tree
    if stored and work.takes_upstreams_side(before):
        workspace.reporter.note(
            f"you resolved every conflict in the patch {name} with upstream's code, so nothing "
            f"of it is left for that base; remove it with `bump --drop {name}`"
        )
        return Saved(stored.manifest.parent, [], [])
    changes, left_out = _edits(workspace, work, before)
    if origin.conflicted and not (work.unsaved() or force):
        paths = ", ".join(dict.fromkeys(origin.conflicted))
        raise BadInput(
            f"the conflict in {paths} is not resolved, as nothing was edited; edit it, or pass "
            "--force to save it as it is"
        )
    _require_sound(before, changes, force)

    applied = judge(stored.spec, before) if stored else None
    texts = {"description": description, "upstream": upstream}
    is_mended = origin.carries is not None and "when" in origin.form_keys
    if stored and applied and applied.changes == changes and not is_mended:
        form = forms_of(stored.spec)[applied.form]
        if not any(texts.values()):
            work.mark_saved(form_digest(form), left_out)
            return Saved(stored.manifest.parent, list(changes), [])
        pending: Pending = PatchFolder(workspace.files, name, stored).changes
    else:
        number = _edited_form(stored, origin, before, force) if stored else None
        start = stored or new_manifest(workspace.files, {"description": usual_description(changes)})
        place = origin.form_keys if number is None else number
        pending, form = store(workspace, name, start, before, changes, place)
    if stored and not force:
        _require_covered(form, before, _had(work, applied, changes), changes)
    changed = workspace.with_pending(pending)
    manifest = changed.catalog.patch(name).manifest
    editor = YamlEditor(manifest, changed.files.pending)
    for key, value in texts.items():
        if value:
            editor.put((key,), value)
    patch, is_edit = changed.catalog.patch(name).spec, bool(applied and applied.changes != changes)
    count, listed = len(forms_of(patch)), patch.get("forms", [])
    if origin.carries and listed and form_digest(listed[-1]) == form_digest(form):
        same_as = [*origin.form_keys.get("same_as", [origin.carries[:12]]), short_digest(form)]
        editor.put(("forms", len(listed) - 1, "same_as"), same_as)
    elif stored and is_edit and len(stored.same_as) > 1 and not any(stored.same_as):
        # From now on, a bump takes no form for the equal of another without a record of that.
        editor.put(("forms", len(listed) - 1, "same_as"), [short_digest(listed[-1])])
    changed = changed.with_pending({manifest: editor.content})
    for target in _followers(workspace, origin, applied if is_edit and count > 1 else None):
        changed = _brought_along(changed, origin, target, patch_base, force)
    atomic.commit(workspace.files.root, changed.files.stages())
    work.mark_saved(form_digest(form), left_out)

    if stored and stored.manifest != manifest:
        workspace.reporter.note(
            f"{name} is now stored in this project, and that copy is used instead of the "
            "built-in patch"
        )
    if is_edit and not origin.conflicted and count > 1:
        workspace.reporter.warn(
            f"{name} has {count} forms, one for each base, and only one has this edit; a bump "
            "carries it to the others"
        )
    if stored and _count_edits(patch) < _count_edits(stored.spec):
        workspace.reporter.warn(
            f"the patch {name} is now a diff, as saving replaced its `edits`. A diff needs more "
            "of the code around it to match, so run `vllm-images check` on every target that "
            "uses it"
        )
    written = sorted(changed.files.pending)
    return Saved(manifest.parent, list(changes), written, bool(origin.conflicted))


def _had(work: WorkTree, applied: Verdict | None, changes: Changes) -> Changes:
    """Return the patch's changes before this edit. Resolving a conflict counts as no growth."""
    if applied and applied.changes and not work.origin.conflicted:
        return applied.changes
    return {path: new for path, new in changes.items() if path in work.saved}


def _require_covered(form: Patch, before: Tree, had: Changes, changes: Changes) -> None:
    """Refuse to grow a patch past its `fixed_when`, which retires it whole."""
    fixed_when = form.get("fixed_when")
    grown = [path for path in changes if _code(before, changes, path) - _code(before, had, path)]
    if not (fixed_when and grown):
        return
    if all_hold(fixed_when, Overlay(before, had)) or not all_hold(
        fixed_when, Overlay(before, changes)
    ):
        raise Failure(
            f"nothing is saved: the `fixed_when` of {form['name']} does not cover your edit of "
            f"{', '.join(grown)}, so a base with only the earlier fix would lose it. Add a "
            "condition for the edit to `fixed_when`, or pass --force if it needs none"
        )


def _code(before: Tree, changes: Changes, path: str) -> set[str]:
    """Return the lines of code that the changes add to a file or remove, with their signs."""
    diff = file_diff(path, before.read(path), Overlay(before, changes).read(path))
    return set(re.findall(r"(?m)^(?:Binary.*|[-+](?!--|\+\+|[ \t]*(?:#|$)).*)", diff))


def _count_edits(patch: Patch) -> int:
    return sum("edits" in form for form in forms_of(patch))


def _followers(workspace: Workspace, origin: Origin, edited: Verdict | None) -> Iterator[str]:
    """Yield the targets on other bases that the edit is meant for.

    Some have been bumped since the work tree was written. Others use the `edited` form, and would
    fall back on another with no word if it no longer fitted.
    """
    for target in workspace.targets:
        if target in origin.bases:
            yield from [target] if base_of(workspace, target) != origin.bases[target] else []
        elif edited and edited.changes and target in users_of(workspace, origin.patch):
            try:
                own = open_patch_base(
                    workspace, stack_for(workspace, origin.patch, target), origin.patch, None, ()
                ).verdict
            except Failure as error:
                workspace.reporter.warn(
                    f"cannot check whether the edit applies to the target {target}: {error.cause}"
                )
            else:
                yield from [target] if own and own.changes and own.form == edited.form else []


def _brought_along(
    workspace: Workspace, origin: Origin, target: str, patch_base: PatchBase, force: bool
) -> Workspace:
    """Carry the edit to a target's base, or refuse it."""
    name, stack = origin.patch, stack_for(workspace, origin.patch, target)
    old = replace(patch_base, verdict=judge(workspace.catalog.patch(name).spec, patch_base.tree))
    try:
        if not origin.is_new and target not in users_of(workspace, name):
            raise Failure(f"it no longer lists {name}")
        new = open_patch_base(workspace, stack, name, None, origin.companions)
        attempt = rebase(workspace, name, lambda: old, new)
        if attempt.conflicts:
            raise Failure(described(attempt.conflicts[0]))
    except Failure as error:
        sources = ["--from", origin.source, "--onto", stack.request.source, "--target", target]
        command = shlex.join(["vllm-images", "patch", "rebase", name, *sources])
        cause = f"{target} is now on {stack.request.name}, and would lack this edit: {error}"
        if not force:
            advice = f"Your edit is untouched. Save it with --force, then run `{command}`"
            raise Failure(f"nothing is saved, as {cause}\n{advice}") from None
        workspace.reporter.warn(f"{cause}\nRun `{command}`")
        return workspace
    if attempt.outcome == "carried":
        workspace.reporter.note(f"{name} has a new form for the base of {target}; review it")
    return workspace.with_pending(attempt.pending)


def _reopened(workspace: Workspace, origin: Origin) -> PatchBase:
    target = origin.target if origin.target in workspace.targets else None
    stack = stack_for(workspace, origin.patch, target, origin.packages)
    source, _ = open_source(workspace, stack.request, origin.source, origin.companions)
    earlier = {p: new if new is None else to_bytes(new) for p, new in origin.earlier.items()}
    return PatchBase(source, Overlay(source.tree, earlier), [], None)


def _edits(workspace: Workspace, work: WorkTree, before: Tree) -> tuple[Changes, list[str]]:
    """Return the edits that a patch can hold, and the paths of the others."""
    changes = work.changes(before)
    left_out = {path: reason for path in changes if (reason := why_dropped(path))}
    left_out |= dict.fromkeys(work.strays(), f"it is not in {' or '.join(work.origin.packages)}")
    for path, reason in (left_out | work.oddities()).items():
        workspace.reporter.note(f"dropped {path}: {reason}")
    if not changes.keys() - left_out.keys():
        advice = "" if work.origin.is_new else "; if that has the fix, drop the patch"
        raise BadInput(
            f"nothing is saved, as {shown(work.folder)} does not differ from "
            f"{work.origin.source}{advice}"
        )
    kept = {path: content for path, content in changes.items() if path not in left_out}
    return kept, list(left_out)


def _require_sound(before: Tree, changes: Changes, force: bool) -> None:
    if error := compile_error(changes, {path: before.read(path) for path in changes}):
        raise Failure(f"nothing is saved, as {error}")
    if not force and (findings := new_findings(before, Overlay(before, changes), changes)):
        listed = "\n".join(map(str, findings))
        raise Failure(
            "nothing is saved, as the edit has an undefined name or a file that does not "
            f"parse:\n{listed}\nIf `install` or a later patch supplies the name, pass --force"
        )


def _edited_form(stored: LoadedPatch, origin: Origin, before: Tree, force: bool) -> int | None:
    """Return the number of the form that the work tree holds, if it holds one."""
    digests = [form_digest(form) for form in forms_of(stored.spec)]
    verdict = judge(stored.spec, before)
    # A form with a `when` is added in order to take the place of one that applies.
    is_taken = verdict.state == "needed" and (origin.replaces or "when" not in origin.form_keys)
    number = verdict.form if is_taken else None
    if origin.replaces in digests:  # which several forms may have, under other conditions
        is_applied = number is not None and digests[number] == origin.replaces
        return number if is_applied else digests.index(origin.replaces)
    is_outdated = origin.carries is not None and origin.carries not in digests
    if (origin.is_new or origin.replaces or is_taken or is_outdated) and not force:
        raise BadInput(
            f"the patch in {shown(stored.manifest.parent)} has changed since this work tree was "
            "made. Run `patch edit` with another --dir and redo your edits there, or pass "
            "--force to overwrite that change"
        )
    return number
