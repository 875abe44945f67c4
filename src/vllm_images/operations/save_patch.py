"""Store the edits in a work tree as their patch."""

from dataclasses import dataclass
from pathlib import Path

from vllm_images import atomic
from vllm_images.authoring.patch_folder import PatchFolder, new_manifest, usual_description
from vllm_images.authoring.work_tree import Origin, WorkTree
from vllm_images.authoring.yaml_edit import YamlEditor
from vllm_images.catalog.diff_paths import why_dropped
from vllm_images.catalog.patches import LoadedPatch
from vllm_images.catalog.text import Pending
from vllm_images.check.patches.findings import new_findings
from vllm_images.errors import BadInput, Failure, shown
from vllm_images.pipeline.editing import folder_for
from vllm_images.pipeline.ground import open_source, plan_for
from vllm_images.pipeline.storing import form_digest, store
from vllm_images.runtime.patching.compiling import compile_error
from vllm_images.runtime.patching.forms import forms_of
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.model import Patch
from vllm_images.runtime.patching.tree import Changes, Overlay, Tree, to_bytes
from vllm_images.workspace import Workspace


@dataclass(frozen=True)
class Saved:
    folder: Path  # the patch's
    files: list[str]  # that the patch changes
    written: list[Path]  # none if it already made these very changes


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
    stored, say = workspace.catalog.find_patch(name), workspace.reporter.say
    work = WorkTree(folder_for(workspace, name, directory))
    origin = work.origin
    if origin.patch != name:
        raise BadInput(f"{shown(work.folder)} holds the patch {origin.patch}, not {name}")
    before = _reopened(workspace, origin)
    changes, left_out = _edits(workspace, work, before)
    if origin.conflicted and not (work.unsaved() or force):
        listed = ", ".join(dict.fromkeys(origin.conflicted))
        raise BadInput(f"nothing was edited since the conflict in {listed}; --force saves it so")
    _require_sound(before, changes, force)

    applied = judge(stored.spec, before) if stored else None
    described = {"description": description, "upstream": upstream}
    if stored and applied and applied.changes == changes:
        form = forms_of(stored.spec)[applied.form]
        if not any(described.values()):
            work.mark_saved(form_digest(form), left_out)
            return Saved(stored.manifest.parent, list(changes), [])
        pending: Pending = PatchFolder(workspace.files, name, stored).changes
    else:
        number = _edited_form(stored, origin, before, force) if stored else None
        start = stored or new_manifest(workspace.files, {"description": usual_description(changes)})
        place = origin.form_keys if number is None else number
        pending, form = store(workspace, name, start, before, changes, place)
    changed = workspace.with_pending(pending)
    manifest = changed.catalog.patch(name).manifest
    editor = YamlEditor(manifest, changed.files.pending)
    for key, value in described.items():
        if value:
            editor.put((key,), value)
    changed = changed.with_pending({manifest: editor.content})
    patch = changed.catalog.patch(name).spec
    count = len(forms_of(patch))
    atomic.write_all(changed.files.pending, workspace.files.root)
    work.mark_saved(form_digest(form), left_out)

    if stored and stored.manifest != manifest:
        say(f"note: the project's copy of {name} now takes the built-in one's place")
    if count > 1 and not origin.conflicted and applied and applied.changes != changes:
        say(f"warning: only one of the {count} forms of {name} has this edit")
    if stored and _count_edits(patch) < _count_edits(stored.spec):
        say(
            f"warning: the `edits` of {name} became a diff, whose context may not fit the other "
            "bases that they did; `patch rebase` adds a form for each"
        )
    return Saved(manifest.parent, list(changes), sorted(changed.files.pending))


def _count_edits(patch: Patch) -> int:
    return sum("edits" in form for form in forms_of(patch))


def _reopened(workspace: Workspace, origin: Origin) -> Tree:
    target = origin.target if origin.target in workspace.targets else None
    plan = plan_for(workspace, origin.patch, target, origin.packages)
    source, _ = open_source(workspace, plan, origin.source, origin.companions)
    earlier = origin.earlier.items()
    return Overlay(source.tree, {p: new if new is None else to_bytes(new) for p, new in earlier})


def _edits(workspace: Workspace, work: WorkTree, before: Tree) -> tuple[Changes, list[str]]:
    """Return the edits that a patch can hold, and the paths of the others."""
    changes = work.changes(before)
    left_out = {path: reason for path in changes if (reason := why_dropped(path))}
    left_out |= dict.fromkeys(work.strays(), f"it is not in {' or '.join(work.origin.packages)}")
    for path, reason in left_out.items():
        workspace.reporter.say(f"note: dropped {path}: {reason}")
    if not changes.keys() - left_out.keys():
        advice = "" if work.origin.is_new else "; if that has the fix, drop the patch"
        raise BadInput(f"{shown(work.folder)} does not differ from {work.origin.source}{advice}")
    kept = {path: content for path, content in changes.items() if path not in left_out}
    return kept, list(left_out)


def _require_sound(before: Tree, changes: Changes, force: bool) -> None:
    if error := compile_error(changes, {path: before.read(path) for path in changes}):
        raise Failure(f"nothing is saved, as {error}")
    if not force and (findings := new_findings(before, Overlay(before, changes), changes)):
        listed = "\n".join(map(str, findings))
        raise Failure(
            f"nothing is saved, as this does not resolve:\n{listed}\n"
            "If `install` or a later patch supplies that, pass --force"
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
            f"{shown(stored.manifest.parent)} has changed since the work tree was written; "
            "--force saves these edits without that change"
        )
    return number
