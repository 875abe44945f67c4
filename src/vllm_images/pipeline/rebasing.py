"""Carry a patch from the ground where it applies to another. Nothing is written."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from vllm_images.catalog.text import NOTHING, Pending
from vllm_images.check.patches.reader import Reader
from vllm_images.check.python.outliner import cached_outliner
from vllm_images.errors import BadInput, Failure
from vllm_images.merging.carry import Conflict, carry
from vllm_images.pipeline.ground import Ground
from vllm_images.pipeline.storing import form_digest, store
from vllm_images.runtime.patching.conditions import holds
from vllm_images.runtime.patching.forms import forms_of, is_mergeable
from vllm_images.runtime.patching.judge import judge, judge_conditions
from vllm_images.runtime.patching.model import Condition, Patch, Verdict
from vllm_images.runtime.patching.tree import Changes, package_of, to_text
from vllm_images.sources.browsing import python_files
from vllm_images.workspace import Workspace

Outcome = Literal["unchanged", "carried", "fixed", "conflict"]


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    notes: list[str] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    pending: Pending = field(default_factory=lambda: NOTHING)  # if it was carried
    merged: Changes | None = None  # what to mend by hand, if an edit can settle the conflict
    form_keys: dict[str, Any] = field(default_factory=dict)
    carries: str | None = None  # the digest of the form that `merged` comes from


def rebase(workspace: Workspace, name: str, old: Callable[[], Ground], new: Ground) -> Attempt:
    """Merge three ways, unless the patch fits as it is. Only a merge opens the old ground."""
    stored, verdict = workspace.catalog.patch(name), new.verdict
    patch = stored.spec
    assert verdict
    applies = not judge(patch, new.tree).failed
    if not (verdict.failed and is_mergeable(patch)) or (applies and verdict.state == "blocked"):
        return _settled(verdict, new)
    ancestor = old()
    if not ancestor.verdict or ancestor.verdict.state != "needed":
        state = f"{ancestor.verdict.state}\n{ancestor.verdict.detail}" if ancestor.verdict else ""
        raise BadInput(
            f"a rebase starts where the patch applies, but on {ancestor.source.label} {name} is "
            f"{state}".rstrip()
        )
    labels = (new.title, ancestor.title, name)
    reader = Reader(cached_outliner(workspace.cache), workspace.cache)
    carried = carry(ancestor.tree, ancestor.verdict.changes, new.tree, labels, reader)
    form = forms_of(patch)[ancestor.verdict.form]
    asked = _conditions(form, carried.moves)
    if settled := judge_conditions(asked, new.tree):
        return _settled(settled, new)
    if not (carried.changes or carried.conflicts):
        return Attempt("fixed", carried.notes)
    keys: dict[str, Any] = {"made_for": new.title}
    if applies:  # an earlier form would be taken, though what it adds does not resolve
        keys["when"] = [_telling_apart(ancestor, new, list(ancestor.verdict.changes))]
    keys |= {key: value for key, value in asked.items() if value != patch.get(key, [])}
    if carried.conflicts:
        to_mend = (carried.changes, keys, form_digest(form))
        return Attempt("conflict", carried.notes, carried.conflicts, NOTHING, *to_mend)
    pending, _ = store(workspace, name, stored, new.tree, carried.changes, keys)
    return Attempt("carried", carried.notes, pending=pending)


def described(conflict: Conflict) -> str:
    place = f"{conflict.path}:{conflict.line}" if conflict.line else conflict.path
    return f"{place}: {conflict.reason}" if place else conflict.reason


def _settled(verdict: Verdict, new: Ground) -> Attempt:
    """Return the outcome of a verdict that no merge can change."""
    said = f"{verdict.name} is {verdict.state} on {new.source.label}"
    if verdict.state == "unchecked":
        raise Failure(f"{said}, so it cannot be rebased: {verdict.detail}")
    if verdict.failed:
        return Attempt("conflict", conflicts=[Conflict("", 0, f"{said}: {verdict.detail}")])
    return Attempt("fixed" if verdict.retire else "unchanged")


def _conditions(form: Patch, moves: Mapping[str, str]) -> Patch:
    """Return a patch of the form's conditions alone, each about its file where that is now."""

    def moved(condition: Condition) -> Condition:
        if "any_of" in condition:
            return {"any_of": [moved(each) for each in condition["any_of"]]}
        path = moves.get(condition.get("file", ""))
        return condition | {"file": path} if path else condition

    return {
        "name": form["name"],
        "requires": [moved(each) for each in form.get("requires", [])],
        "fixed_when": [moved(each) for each in form.get("fixed_when", [])],
    }


def _telling_apart(old: Ground, new: Ground, paths: list[str]) -> Condition:
    def candidates() -> Iterator[Condition]:
        packages = sorted({"vllm", *map(package_of, paths)})
        for package in packages:
            if version := new.tree.version(package):
                public = version.partition("+")[0]
                for wanted in (f">={public}", f"<={public}", f"=={version}"):
                    yield {"package": package, "version": wanted}
        modules = [path for package in packages for path in python_files(new.tree, package)]
        yield from (Condition(file=path) for path in modules)
        for path in [*paths, *modules]:
            had, has = (_lines(each.tree.read(path)) for each in (old, new))
            yield from (Condition(file=path, contains=line) for line in sorted(has - had) if line)
            yield from (Condition(file=path, lacks=line) for line in sorted(had - has) if line)

    for each in candidates():
        if holds(each, new.tree) and holds(each, old.tree) is False:
            return each
    raise Failure(f"nothing tells {new.source.label} from {old.source.label}")


def _lines(content: bytes | None) -> set[str]:
    return set(map(str.strip, to_text(content or b"").splitlines()))
