"""Check a patch against a tree, which gives a state and new contents. Nothing is written.

The Docker build step, `check` and the embedded builder all check with this module.
"""

import copy
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from .. import PLUGIN_PREFIX
from ..locating.distributions import import_name
from . import conditions, edits, forms, hunks, plugins, wording
from .compiling import compile_error
from .drift import Drift
from .model import Condition, DiffPart, EditPart, FilePart, Patch, Record, Verdict
from .tree import Changes, Overlay, Tree, package_of

Part = TypeVar("Part", EditPart, FilePart, DiffPart)


class Step(NamedTuple):
    paths: list[str]
    change: Callable[[Tree], Changes]
    diff: DiffPart | None = None  # so that a drift can be told hunk by hunk


def _each(change: Callable[[Part, Tree], Changes], parts: list[Part]) -> list[Step]:
    return [Step(_part_paths(part), functools.partial(change, part)) for part in parts]


def _diff_steps(patch: Patch) -> list[Step]:
    steps = zip(_each(hunks.file_change, patch["diff"]), patch["diff"], strict=True)
    return [step._replace(diff=part) for step, part in steps]


def _part_paths(part: Mapping[str, object]) -> list[str]:
    return [str(part[key]) for key in ("file", "renamed_from") if key in part]


# How each kind of change becomes steps. A script has none, as only a container can run it.
_KINDS: dict[str, Callable[[Patch], list[Step]]] = {
    "edits": lambda patch: _each(edits.edit, patch["edits"]),
    "diff": _diff_steps,
    "files": lambda patch: _each(edits.whole_file, patch["files"]),
    "plugin": lambda patch: _each(edits.whole_file, plugins.plugin_files(patch)),
    "script": lambda patch: [],
}
_OTHER_KEYS = {"name", "description", "upstream", "requires", "fixed_when", "made_for", "when"}
_OTHER_KEYS |= {"partial"}


def judge_stack(
    patches: Sequence[Patch], tree: Tree, record: Record | None = None
) -> tuple[list[Verdict], Overlay]:
    """Check each patch on the earlier ones' work, and also return the tree with all of it."""
    patched = Overlay(tree)
    verdicts: list[Verdict] = []
    unrun_script = None
    for patch in patches:
        verdict = judge(patch, patched, record)
        if unrun_script and verdict.state in ("drifted", "blocked"):
            reason = f"may depend on the script {unrun_script}; without it: {verdict.detail}"
            verdict = Verdict(verdict.name, "unchecked", reason)
        if "script" in patch and verdict.state == "unchecked":
            unrun_script = patch["name"]
        patched.changes.update(verdict.changes)
        verdicts.append(verdict)
    return verdicts, patched


def judge(patch: Patch, tree: Tree, record: Record | None = None) -> Verdict:
    if "forms" in patch:
        recorded = _recorded(patch, tree, record) if record else None
        return recorded or forms.choose(patch, tree, lambda form: judge(form, tree))
    verdict = judge_conditions(patch, tree, record)
    if verdict:
        return verdict
    if "script" in patch:
        return Verdict(patch["name"], "unchecked", "a script runs only in the build container")
    return _judge_change(patch, tree)


def judge_conditions(patch: Patch, tree: Tree, record: Record | None = None) -> Verdict | None:
    """Return the verdict, if it is settled before looking at the change itself."""
    name = patch["name"]
    if unknown := sorted(patch.keys() - _KINDS.keys() - _OTHER_KEYS):
        return Verdict(
            name,
            "error",
            f"this patch uses {', '.join(unknown)}, which this release of vllm-images does not "
            "know; upgrade it",
        )
    if record and (recorded := _recorded(patch, tree, record)):
        return recorded
    fixed = conditions.all_hold(patch["fixed_when"], tree) if patch.get("fixed_when") else False
    if fixed:
        return Verdict(name, "present", retire=True)
    if fixed is None:
        return Verdict(name, "unchecked", conditions.cannot_tell(patch["fixed_when"], tree))
    touched: list[Condition] = [
        {"package": package} for package in sorted(_packages_changed(patch))
    ]
    if misplaced := next(
        (path for path in changed_paths(patch) if _is_inside_vllm(path, tree)), None
    ):
        advice = "paths start with the package's name, or for a diff set `root: vllm`"
        return Verdict(
            name, "error", f"there is no {misplaced}, but there is vllm/{misplaced}; {advice}"
        )
    required = patch.get("requires", [])
    unmet = [each for each in required if conditions.holds(each, tree) is False]
    unmet += [each for each in touched if tree.has_package(each["package"]) is False]
    if unmet:
        return Verdict(name, "blocked", "requires: " + "; ".join(map(conditions.describe, unmet)))
    if not conditions.all_hold(required, tree):
        unknown_yet = Verdict(name, "unchecked", conditions.cannot_tell(required, tree))
    elif absent := [each["package"] for each in touched if not tree.has_package(each["package"])]:
        unknown_yet = Verdict(name, "unchecked", f"this source does not have {', '.join(absent)}")
    else:
        return None
    # Whatever the unknown turns out to be, a failure in what can be seen stays one.
    seen = [step for step in _steps(patch) if all(_is_seen(path, tree) for path in step.paths)]
    verdict = _judge_steps(patch, seen, tree) if seen else unknown_yet
    return verdict if verdict.failed else replace(unknown_yet, changes=verdict.changes)


def packages_needed(patches: Iterable[Patch]) -> set[str]:
    """Return every import name that judging these patches may ask a tree about."""
    names = {"vllm"}
    for patch in patches:
        names.update(import_name(each["package"]) for each in _asked(patch) if "package" in each)
        names.update(map(package_of, _paths_read(patch)))
    return names


def patch_digest(patch: Patch) -> str:
    return hashlib.sha256(json.dumps(essence(patch), sort_keys=True).encode()).hexdigest()


def essence(patch: Patch) -> Patch:
    """Return the patch without its hunks' sections, which change no file and so no digest."""
    if "diff" not in patch:
        return patch
    bare = copy.deepcopy(patch)
    for hunk in (hunk for part in bare["diff"] for hunk in part["hunks"]):
        hunk.pop("section", None)
    return bare


def content_hash(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def _judge_change(patch: Patch, tree: Tree) -> Verdict:
    name, steps = patch["name"], _steps(patch)
    if not steps:
        if patch.get("fixed_when"):
            unmet = [each for each in patch["fixed_when"] if not conditions.holds(each, tree)]
            wanted = "; ".join(map(conditions.describe, unmet))
            return Verdict(name, "blocked", f"the base lacks the fix: {wanted}")
        return Verdict(name, "present", "its conditions hold")
    return _judge_steps(patch, steps, tree)


def _judge_steps(patch: Patch, steps: list[Step], tree: Tree) -> Verdict:
    name, (changes, there, drifts) = patch["name"], _run(steps, tree)
    if len(there) == len(steps):
        return Verdict(name, "present", retire="plugin" not in patch)
    if drifts or there:
        if parts := [step.diff for step in steps if step.diff]:
            detail = wording.of_diff(parts, there, drifts)
        else:
            detail = wording.of_changes([step.paths[0] for step in steps], there, drifts)
        if drifts and not changes and all(drift.looks_fixed for drift in drifts.values()):
            detail += f"\n{wording.MAY_HAVE_LANDED}"
        return Verdict(name, "drifted", detail)
    before = {path: tree.read(path) for path in changes}
    error = compile_error(changes, before)
    if not error and "plugin" in patch and not plugins.defines_register(patch["plugin"]):
        error = "the plugin defines no register()"
    again, _, unseen = _run(steps, Overlay(tree, changes))
    if not error and (again or not all(each.is_unproven for each in unseen.values())):
        error = (
            "a build could not confirm this patch after applying it: the new text of each edit "
            "or hunk must occur exactly once in the file, so add a neighbouring line"
        )
    if error:
        return Verdict(name, "error", error)
    return Verdict(name, "needed", changes=changes, before=before)


def _run(steps: list[Step], tree: Tree) -> tuple[Changes, list[int], dict[int, Drift]]:
    """Return the changes, the numbers of the parts that are already there, and the drifts."""
    patched = Overlay(tree)
    there, drifts = [], {}
    for number, step in enumerate(steps, 1):
        try:
            changes = step.change(patched)
        except Drift as drift:
            drifts[number] = drift
            continue
        patched.changes.update(changes)
        if not changes:
            there.append(number)
    return patched.changes, there, drifts


def _is_seen(path: str, tree: Tree) -> bool:
    return bool(tree.has_package("vllm" if path.startswith(PLUGIN_PREFIX) else package_of(path)))


def _is_inside_vllm(path: str, tree: Tree) -> bool:
    """Tell whether a path lacks its leading vllm/. Any package has an __init__.py."""
    is_elsewhere = _is_seen(path, tree) or path.endswith("/__init__.py")
    return not is_elsewhere and tree.read(f"vllm/{path}") is not None


def _steps(patch: Patch) -> list[Step]:
    return [step for kind, steps in _KINDS.items() if kind in patch for step in steps(patch)]


def changed_paths(patch: Patch) -> list[str]:
    """Return the files that any form of the patch changes."""
    paths = [path for form in forms.forms_of(patch) for step in _steps(form) for path in step.paths]
    target = patch.get("script", {}).get("target")
    return [*paths, target] if target else paths


def _asked(patch: Patch) -> Iterable[Condition]:
    for form in forms.forms_of(patch):
        yield from conditions.flattened(
            [*form.get("requires", []), *form.get("fixed_when", []), *form.get("when", [])]
        )


def _paths_read(patch: Patch) -> set[str]:
    return {*changed_paths(patch), *(each["file"] for each in _asked(patch) if "file" in each)}


def _packages_changed(patch: Patch) -> set[str]:
    return {"vllm"} if "plugin" in patch else set(map(package_of, changed_paths(patch)))


def _recorded(patch: Patch, tree: Tree, record: Record) -> Verdict | None:
    """Later patches may have rewritten the lines that show this one; the hashes still know it."""
    digest = patch_digest(patch)
    for entry in (each for each in record["patches"] if each["digest"] == digest):
        paths = entry["files"] or record["files"].keys() & _paths_read(patch)
        if paths and all(content_hash(tree.read(path)) == record["files"][path] for path in paths):
            detail = "applied when this image was built" if entry["files"] else ""
            return Verdict(patch["name"], "present", detail, retire=entry["retire"])
    return None
