"""Merge Python where git cannot, by looking at which statements and items each side changed."""

import heapq
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vllm_images.merging.aligning import align
from vllm_images.merging.effects import Change, dependence
from vllm_images.merging.imports import place_in_order
from vllm_images.merging.lines import merge_lines
from vllm_images.merging.markers import Merged
from vllm_images.merging.named import Block, already, settle_names
from vllm_images.merging.taken import has_change
from vllm_images.merging.units import Unit, is_class, joined


class _Step(NamedTuple):
    """This is one unit that all three versions have, or else what lies between two such units."""

    old: Sequence[Unit]
    upstream: Sequence[Unit]
    patched: Sequence[Unit]
    is_kept: bool = False

    def changes(self, side: Sequence[Unit]) -> bool:
        return _texts(side) != _texts(self.old)

    @property
    def is_alone(self) -> bool:
        """Tell whether it keeps the changes above and below it apart."""
        is_changed = self.changes(self.upstream) or self.changes(self.patched)
        return self.is_kept and (not is_changed or self.old[0].kind == "definition")


def merge_units(old: Unit, upstream: Unit, patched: Unit) -> Merged:
    """Merge three versions of a module, or of one unit in it."""
    if old.text == upstream.text or patched.text in (old.text, upstream.text):
        return merge_lines(old.text, upstream.text, patched.text)
    # Git could take one function's lines for another's, so it is not given several at once.
    has_members = old.kind == "module" or is_class(old)
    if not has_members and (by_git := merge_lines(old.text, upstream.text, patched.text)).is_clean:
        return by_git
    if has_change(old, upstream, patched):
        return Merged(upstream.text, (already(upstream),))
    if upstream.code == old.code and _comments(upstream) == _comments(old):
        note = f"upstream changed only the layout at its line {upstream.start + 1}"
        return Merged(patched.text, (note,))
    if old.kind != "module" and not (old.parts and upstream.parts and patched.parts):
        return merge_lines(old.text, upstream.text, patched.text)
    block = Block([*old.parts], [*upstream.parts], [*patched.parts])
    settle_names(block, merge_units)
    merged = [Merged("", tuple(block.notes))]
    for is_alone, group in itertools.groupby(_steps(block), lambda step: step.is_alone):
        steps = list(group)
        merged += map(_merge_kept, steps) if is_alone else [_merge_neighbours(steps)]
    return _together(merged)


def _texts(units: Sequence[Unit]) -> list[str]:
    return [each.text for each in units]


def _codes(units: Sequence[Unit]) -> list[str]:
    return [each.code for each in units if each.kind != "comment"]


def _comments(unit: Unit) -> list[str]:
    return re.findall(r"#.*", unit.text)


def _together(merged: Sequence[Merged]) -> Merged:
    notes = tuple(note for each in merged for note in each.notes)
    return Merged("".join(each.text for each in merged), notes)


def _steps(block: Block) -> Iterator[_Step]:
    in_upstream, in_patched = align(block.old, block.upstream), align(block.old, block.patched)
    sides = [iter(each) for each in (block.old, block.upstream, block.patched)]
    for unit in block.old:
        if unit in in_upstream and unit in in_patched:
            kept = unit, in_upstream[unit], in_patched[unit]
            old, upstream, patched = map(_up_to, sides, kept)
            yield from [_Step(old, upstream, patched)] if old or upstream or patched else []
            yield _Step(kept[:1], kept[1:2], kept[2:], is_kept=True)
    old, upstream, patched = map(list, sides)
    yield from [_Step(old, upstream, patched)] if old or upstream or patched else []


def _up_to(side: Iterator[Unit], end: Unit) -> list[Unit]:
    return list(itertools.takewhile(lambda each: each is not end, side))


def _merge_kept(step: _Step) -> Merged:
    (old,), (upstream,), (patched,) = step[:3]
    text, notes = merge_units(old, upstream, patched)
    return Merged((patched.gap if upstream.gap == old.gap else upstream.gap) + text, notes)


def _merge_neighbours(steps: list[_Step]) -> Merged:
    """Merge a run of changes with no unchanged unit between them."""
    old, upstream, patched = (
        "".join(joined(units) for units in side)
        for side in zip(*(s[:3] for s in steps), strict=True)
    )
    if (by_git := merge_lines(old, upstream, patched)).is_clean:
        return by_git
    merged = [_merge_kept(step) if step.is_kept else _merge_between(step) for step in steps]
    settled = [each for each in merged if each]
    if len(settled) < len(merged):
        return by_git
    ours = [  # what upstream has too is no longer the patch's change
        step
        for step, result in zip(steps, settled, strict=True)
        if step.changes(step.patched) and result.text.strip() != joined(step.upstream).strip()
    ]
    theirs = [step for step in steps if step.changes(step.upstream)]
    for our, their in itertools.product(ours, theirs):
        is_shared = _codes(their.upstream) == _codes(their.patched)
        changes = Change(our.old, our.patched), Change(their.old, their.upstream)
        if our is not their and not is_shared and (reason := dependence(*changes)):
            return merge_lines(old, upstream, patched, reason)
    text, notes = _together(settled)
    if near := [each for step in steps for each in step.upstream][:1]:
        if not ours and not notes:
            notes += (already(near[0]),)
        elif ours and len(steps) > 1:
            notes += (
                f"merged separate edits next to each other at upstream's line {near[0].start + 1}",
            )
    return Merged(text, notes)


def _merge_between(step: _Step) -> Merged | None:
    """Merge what the sides added and removed at one place, or return None if that is a guess."""
    old, upstream, patched = step[:3]
    if not step.changes(patched):
        return Merged(joined(upstream))
    if not step.changes(upstream):
        return Merged(joined(patched))
    had, theirs, ours = _codes(old), _codes(upstream), _codes(patched)
    if _texts(upstream) == _texts(patched) or theirs == ours != had:
        return Merged(joined(upstream), tuple(map(already, upstream[:1])))
    if not had and ours and theirs:
        if _holds(theirs, ours):
            return Merged(joined(upstream), (already(upstream[0]),))
        if _holds(ours, theirs):
            note = f"upstream has a part of what the patch adds at its line {upstream[0].start + 1}"
            return Merged(joined(patched), (note,))
    return _merge_unordered(old, upstream, patched)


def _holds(whole: list[str], part: list[str]) -> bool:
    return any(whole[at : at + len(part)] == part for at in range(len(whole)))


def _merge_unordered(
    old: Sequence[Unit], upstream: Sequence[Unit], patched: Sequence[Unit]
) -> Merged | None:
    had, theirs, ours = ({*_texts(side)} for side in (old, upstream, patched))
    their, our = (
        Change(
            [each for each in old if each.text not in has],
            [each for each in side if each.text not in had],
        )
        for side, has in ((upstream, theirs), (patched, ours))
    )
    changed = [each for change in (their, our) for side in change for each in side]
    kinds = {each.kind for each in changed if each.kind != "comment"}
    keys = [{each.key for side in change for each in side} - {None} for change in (their, our)]
    if not kinds or not kinds <= {"definition", "import", "entry"} or keys[0] & keys[1]:
        return None
    is_reworded = had - theirs - ours  # both removed it, and each may have put its own in its place
    if is_reworded or had & theirs & ours or dependence(their, our):
        return None
    if kinds == {"import"} and all(each.kind == "import" for each in changed):
        added = list(heapq.merge(their.after, our.after, key=place_in_order))
    elif len(kinds) == 1:
        added = [*their.after, *our.after]
    else:
        return None
    place = f" at upstream's line {upstream[0].start + 1}" if upstream else ""
    return Merged(joined(added), (f"took what each side added or removed{place}, in any order",))
