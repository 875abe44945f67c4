"""The patch engine: (patch, tree) -> a state and new file contents. It writes nothing.

The Docker build step, `check` and the embedded builder all judge with this module.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..locating.survey import import_name
from . import conditions, edits, hunks, plugins
from .compiling import compile_error
from .edits import Drift, Part
from .tree import Changes, Overlay, Tree, package_of

Patch = dict[str, Any]  # a patch.yaml with its files read in: the content of patch.json
Record = dict[str, Any]  # what an image remembers of its patches: see record.py
Step = tuple[Callable[[Part, Tree], Changes], Part]

FAILING = ("drifted", "blocked", "error")


@dataclass(frozen=True)
class Verdict:
    name: str
    state: str
    detail: str = ""
    changes: Changes = field(default_factory=dict)
    before: Changes = field(default_factory=dict)
    retire: bool = False  # the base has the fix of its own

    @property
    def failed(self) -> bool:
        return self.state in FAILING


def judge_stack(
    patches: Sequence[Patch], tree: Tree, record: Record | None = None
) -> tuple[list[Verdict], Overlay]:
    """Judge each patch on the earlier ones' work. Also returns the tree with all of it."""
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
    verdict = judge_conditions(patch, tree, record)
    if verdict:
        return verdict
    if "script" in patch:
        return Verdict(patch["name"], "unchecked", "a script runs only in the build container")
    return _judge_change(patch, tree)


def judge_conditions(patch: Patch, tree: Tree, record: Record | None = None) -> Verdict | None:
    """The verdict, if it is settled before looking at the change itself."""
    name = patch["name"]
    if record and (recorded := _recorded(patch, tree, record)):
        return recorded
    fixed = conditions.all_hold(patch["fixed_when"], tree) if patch.get("fixed_when") else False
    if fixed:
        return Verdict(name, "present", retire=True)
    if fixed is None:
        return _cannot_tell(name, patch["fixed_when"], tree)
    touched = [{"package": package} for package in sorted(_packages_changed(patch))]
    required = patch.get("requires", [])
    unmet = [each for each in required if conditions.holds(each, tree) is False]
    unmet += [each for each in touched if tree.has_package(each["package"]) is False]
    if unmet:
        return Verdict(name, "blocked", "requires: " + "; ".join(map(conditions.describe, unmet)))
    if not conditions.all_hold(required, tree):
        return _cannot_tell(name, required, tree)
    absent = [each["package"] for each in touched if not tree.has_package(each["package"])]
    if absent:
        return Verdict(name, "unchecked", f"this source does not hold {', '.join(absent)}")
    return None


def packages_needed(patches: Iterable[Patch]) -> set[str]:
    """Every import name that judging these patches may ask a tree about."""
    names = {"vllm"}
    for patch in patches:
        names.update(import_name(each) for each in _asked(patch, "package"))
        names.update(map(package_of, [*_paths(patch), *_asked(patch, "file")]))
    return names


def patch_digest(patch: Patch) -> str:
    return hashlib.sha256(json.dumps(patch, sort_keys=True).encode()).hexdigest()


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
    changes, there, drifts = _run(steps, tree)
    if drifts:
        return Verdict(name, "drifted", "\n".join(drifts))
    if len(there) == len(steps):
        return Verdict(name, "present", retire="plugin" not in patch)
    if there:
        listed = ", ".join(there)
        return Verdict(name, "drifted", f"only {len(there)} of {len(steps)} are there: {listed}")
    before = {path: tree.read(path) for path in changes}
    error = compile_error(changes, before)
    if not error and "plugin" in patch and not plugins.defines_register(patch["plugin"]):
        error = "the plugin defines no register()"
    if not error and len(_run(steps, Overlay(tree, changes))[1]) < len(steps):
        error = "once applied it is not `present`: each replacement must occur exactly once"
    if error:
        return Verdict(name, "error", error)
    return Verdict(name, "needed", changes=changes, before=before)


def _run(steps: list[Step], tree: Tree) -> tuple[Changes, list[str], list[str]]:
    """The changes, the parts that are already there, and the parts that drifted."""
    patched = Overlay(tree)
    there, drifts = [], []
    for number, (change, part) in enumerate(steps, 1):
        try:
            changes = change(part, patched)
        except Drift as drift:
            drifts.append(f"change {number} of {len(steps)}: {drift}")
            continue
        patched.changes.update(changes)
        if not changes:
            there.append(f"change {number} ({part['file']})")
    return patched.changes, there, drifts


def _steps(patch: Patch) -> list[Step]:
    files = patch.get("files", [])
    if "plugin" in patch:
        files = plugins.plugin_files(patch["name"], patch["plugin"])
    return [
        *((edits.edit, part) for part in patch.get("edits", [])),
        *((hunks.file_change, part) for part in patch.get("diff", [])),
        *((edits.whole_file, part) for part in files),
    ]


def _paths(patch: Patch) -> list[str]:
    paths = [
        part[key] for _, part in _steps(patch) for key in part.keys() & {"file", "renamed_from"}
    ]
    target = patch.get("script", {}).get("target")
    return [*paths, target] if target else paths


def _asked(patch: Patch, key: str) -> list[str]:
    """Each `file`, or each `package`, that its conditions name."""
    every = conditions.flattened(patch.get("requires", []) + patch.get("fixed_when", []))
    return [each[key] for each in every if key in each]


def _packages_changed(patch: Patch) -> set[str]:
    return {"vllm"} if "plugin" in patch else set(map(package_of, _paths(patch)))


def _recorded(patch: Patch, tree: Tree, record: Record) -> Verdict | None:
    """Later patches may have rewritten the lines that show this one; the hashes still know it."""
    digest = patch_digest(patch)
    for entry in (each for each in record["patches"] if each["digest"] == digest):
        paths = entry["files"] or record["files"].keys() & {*_paths(patch), *_asked(patch, "file")}
        if paths and all(content_hash(tree.read(path)) == record["files"][path] for path in paths):
            detail = "applied when this image was built" if entry["files"] else ""
            return Verdict(patch["name"], "present", detail, retire=entry["retire"])
    return None


def _cannot_tell(name: str, asked: list[conditions.Condition], tree: Tree) -> Verdict:
    unknown = [conditions.describe(each) for each in asked if conditions.holds(each, tree) is None]
    return Verdict(name, "unchecked", f"this source cannot tell whether {'; '.join(unknown)}")
