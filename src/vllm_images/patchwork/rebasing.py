"""Carry a patch from the base where it applies to another. Nothing is written.

There is one rule: all that the patch did on the old base is in its result on the new one, or in
that base itself, or the notes name it as left out at the user's request or by `fixed_when`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from vllm_images.catalog.patches import LoadedPatch
from vllm_images.catalog.text import NOTHING, Pending
from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.python.outliner import cached_outliner
from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.patchwork.base import PatchBase, PatchStack, open_source, patch_base_of, users_of
from vllm_images.patchwork.merging.carry import Carried, Conflict, as_applied, carry
from vllm_images.patchwork.storing import form_digest, short_digest, store
from vllm_images.runtime.patching.conditions import all_hold, holds
from vllm_images.runtime.patching.forms import forms_of, is_mergeable, title
from vllm_images.runtime.patching.judge import judge, judge_conditions
from vllm_images.runtime.patching.model import Condition, Patch, Verdict
from vllm_images.runtime.patching.tree import Changes, Overlay, Tree, package_of, to_text
from vllm_images.sources.browsing import python_files
from vllm_images.workspace import Workspace

Outcome = Literal["unchanged", "carried", "fixed", "conflict"]


@dataclass(frozen=True)
class MergeAttempt:
    outcome: Outcome
    notes: list[str] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    pending: Pending = field(default_factory=lambda: NOTHING)  # if it was carried
    merged: Changes | None = None  # what to resolve by hand, if an edit can settle the conflict
    form_keys: dict[str, Any] = field(default_factory=dict)
    carries: str | None = None  # the digest of the form that `merged` comes from
    is_proven: bool = True  # or the old base could not be read to hold it to the rule


def rebase(
    workspace: Workspace, name: str, old: Callable[[], PatchBase], new: PatchBase
) -> MergeAttempt:
    """Merge three ways. If the form that applied still does, only check its result."""
    stored, verdict = workspace.catalog.patch(name), new.verdict
    patch, forms = stored.spec, forms_of(stored.spec)
    assert verdict
    applies = not judge(patch, new.tree).failed
    is_in_doubt = verdict.failed or verdict.retire or verdict.changes
    is_past_mending = verdict.state == "unchecked" or (applies and verdict.state == "blocked")
    if is_past_mending or not (is_in_doubt and is_mergeable(patch)):
        return _settled(verdict, new)
    stated = judge_conditions(forms[verdict.form], new.tree) if verdict.retire else None
    try:
        ancestor = old()
    except (BadInput, Unreachable) as error:
        if verdict.failed:
            raise
        if len(forms) == 1 and not stated:
            return _settled(verdict, new)
        doubt = (
            f"cannot confirm that the whole patch is kept, as {error.cause}; pass --from with a "
            "release or image to which it applies"
        )
        return MergeAttempt("unchanged", [doubt], is_proven=False)
    before = ancestor.verdict
    assert before
    if before.state != "needed" and verdict.failed:
        raise BadInput(
            "a rebase must start from a base to which the patch applies, but on "
            f"{ancestor.source.label} {name} is {before.state}; pass --from with "
            f"one\n{before.detail}".rstrip()
        )
    if before.state != "needed":
        return _settled(verdict, new)

    reader = CachedReader(cached_outliner(workspace.cache), workspace.cache)

    def merge(onto: Tree) -> Carried:
        return carry(ancestor.tree, before.changes, onto, (new.title, ancestor.title, name), reader)

    form, is_same_form = (
        forms[before.form],
        verdict.state == "needed" and verdict.form == before.form,
    )
    if is_same_form:
        carried = as_applied(ancestor.tree, before.changes, new.tree, verdict.changes)
    else:
        carried = merge(new.tree)
    asked = _conditions(form, carried.moves)
    if is_same_form:
        if not carried.conflicts:
            return MergeAttempt("unchanged")
    elif verdict.state == "needed":  # in another form, which may lack a later edit of this one
        own = (
            f"{title(forms, verdict.form)} is now used, in place of the earlier version of this "
            "patch; review it"
        )
        if carried.changes == verdict.changes:
            return MergeAttempt("unchanged", [own] if carried.conflicts else [])
        rest = merge(Overlay(new.tree, verdict.changes))
        if (notes := _excuses(stored, before.form, new, carried, rest)) is not None:
            return MergeAttempt("unchanged", notes or [own])
        lack = f"{title(forms, verdict.form)} lacks a part of {title(forms, before.form)}"
        both = (verdict.changes | rest.changes).items()
        changes = {path: content for path, content in both if content != new.tree.read(path)}
        carried = replace(rest, changes=changes, notes=[lack])
        asked = _conditions(forms[verdict.form], {})
    elif settled := stated or judge_conditions(asked, new.tree):
        return _by_fixed_when(carried) if settled.retire else _settled(settled, new)
    if not (carried.changes or carried.conflicts):
        if not verdict.failed:
            return MergeAttempt("fixed", carried.notes)
        # `check` and a build have no old base to merge from, and all must give one answer.
        reason = (
            "upstream seems to have the whole change, but written so differently that a build "
            "cannot confirm it. Read upstream's code. If it has the fix, add a `fixed_when`, or "
            f"remove the patch: bump --drop {name}"
        )
        return MergeAttempt("conflict", carried.notes, [Conflict("", 0, reason)])
    keys: dict[str, Any] = {"made_for": new.title}
    if applies or _is_partly_there(patch, new):  # or an earlier form would decide
        keys["when"] = _only_for(workspace, name, ancestor, new)
    keys |= {key: value for key, value in asked.items() if value != patch.get(key, [])}
    if carried.conflicts or stored.same_as[before.form]:
        keys["same_as"] = [*dict.fromkeys([*stored.same_as[before.form], short_digest(form)])]
    if carried.conflicts:
        to_mend = (carried.changes, keys, form_digest(form))
        notes = carried.notes
        if is_same_form or not carried.undisputed:
            notes = [
                *notes,
                f"if upstream's version is the fix, remove the patch: bump --drop {name}",
            ]
        return MergeAttempt("conflict", notes, carried.conflicts, NOTHING, *to_mend)
    pending, _ = store(workspace, name, stored, new.tree, carried.changes, keys)
    return MergeAttempt("carried", carried.notes, pending=pending)


def _excuses(
    stored: LoadedPatch, was: int, new: PatchBase, alone: Carried, rest: Carried
) -> list[str] | None:
    """Return the notes if the form that applies may take the place of the form `was`.

    `alone` is that form merged into the new base, and `rest` into what the other makes of it.
    """
    assert new.verdict
    forms, now = forms_of(stored.spec), new.verdict.form
    if not (rest.changes or rest.conflicts):
        return []
    old, own = short_digest(forms[was]), short_digest(forms[now])
    is_mended = old in stored.same_as[now]
    is_mended_from = stored.same_as[was][-2:] == [own, old]
    is_by_hand = bool(alone.conflicts) and not any(stored.same_as)
    if rest.undisputed and not (is_mended and forms[now].get("made_for") == new.title):
        return None
    if not (is_mended or is_mended_from or is_by_hand):
        return None
    places = dict.fromkeys([*(each.path for each in rest.conflicts), *rest.undisputed])
    return [
        f"as you saved it, {title(forms, now)} replaces {title(forms, was)}, whose own lines in "
        f"{', '.join(places)} are dropped"
    ]


def _by_fixed_when(carried: Carried) -> MergeAttempt:
    """`fixed_when` is the author's word for the whole patch, as it is in `check` and a build."""
    places = ", ".join(dict.fromkeys([*(e.path for e in carried.conflicts), *carried.undisputed]))
    said = f"`fixed_when` matches, so upstream's version of {places} is kept"
    return MergeAttempt("fixed", [said] if places else carried.notes)


def _is_partly_there(patch: Patch, new: PatchBase) -> bool:
    return any(judge(form, new.tree).state == "present" for form in forms_of(patch))


def _only_for(workspace: Workspace, name: str, old: PatchBase, new: PatchBase) -> list[Condition]:
    """Return conditions that hold on the new base, and on no other that the patch meets."""
    assert old.verdict
    paths = list(old.verdict.changes)
    when = [_telling_apart(old, new, paths)]
    for plan in workspace.plans(users) if (users := users_of(workspace, name)) else ():
        with suppress(Failure):  # its base cannot be read, or is just like the new one
            other = patch_base_of(
                workspace,
                PatchStack.of(plan),
                name,
                open_source(workspace, plan.request, None, ())[0],
            )
            is_same = other.source.address == new.source.address
            is_same &= other.tree.changes == new.tree.changes
            if not is_same and all_hold(when, other.tree):
                when.append(_telling_apart(other, new, paths))
    return when


def described(conflict: Conflict) -> str:
    place = f"{conflict.path}:{conflict.line}" if conflict.line else conflict.path
    return f"{place}: {conflict.reason}" if place else conflict.reason


def _settled(verdict: Verdict, new: PatchBase) -> MergeAttempt:
    """Return the outcome of a verdict that no merge can change."""
    said = f"{verdict.name} is {verdict.state} on {new.source.label}"
    if verdict.state == "unchecked":
        raise Failure(f"{said}, so it cannot be rebased: {verdict.detail}")
    if verdict.failed:
        return MergeAttempt("conflict", conflicts=[Conflict("", 0, f"{said}: {verdict.detail}")])
    return MergeAttempt("fixed" if verdict.retire else "unchanged")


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


def _telling_apart(old: PatchBase, new: PatchBase, paths: list[str]) -> Condition:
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
    raise Failure(
        f"the patch needs different forms for {new.source.label} and {old.source.label}, but no "
        "`when` condition can tell those two apart"
    )


def _lines(content: bytes | None) -> set[str]:
    return set(map(str.strip, to_text(content or b"").splitlines()))
