"""Merge what both sides added and removed between the same two units."""

import heapq
import itertools
from collections.abc import Sequence

from vllm_images.check.python.syntax import strings
from vllm_images.patchwork.merging.effects import Effect, dependence
from vllm_images.patchwork.merging.imports import place_in_order
from vllm_images.patchwork.merging.markers import MergedText
from vllm_images.patchwork.merging.named import already
from vllm_images.patchwork.merging.units import Unit, codes_of, joined, texts_of


def merge_gap(
    old: Sequence[Unit], upstream: Sequence[Unit], patched: Sequence[Unit]
) -> MergedText | None:
    """Return None where the result would be a guess."""
    if texts_of(patched) == texts_of(old):
        return MergedText(joined(upstream))
    if texts_of(upstream) == texts_of(old):
        return MergedText(joined(patched))
    had, theirs, ours = codes_of(old), codes_of(upstream), codes_of(patched)
    if texts_of(upstream) == texts_of(patched) or theirs == ours != had:
        return MergedText(joined(upstream), tuple(map(already, upstream[:1])))
    # One more frame or positional item would give the others another meaning.
    is_plain = not any(each.kind in ("head", "frame", "item") for each in [*upstream, *patched])
    if is_plain and not had and ours and theirs:
        if _holds(theirs, ours):
            return MergedText(joined(upstream), (already(upstream[0]),))
        if _holds(ours, theirs):
            note = f"upstream has a part of what the patch adds at its line {upstream[0].start + 1}"
            return MergedText(joined(patched), (note,))
    return _merge_unordered(old, upstream, patched)


def _holds(whole: list[str], part: list[str]) -> bool:
    return any(whole[at : at + len(part)] == part for at in range(len(whole)))


def _merge_unordered(
    old: Sequence[Unit], upstream: Sequence[Unit], patched: Sequence[Unit]
) -> MergedText | None:
    their, our = _change(old, upstream), _change(old, patched)
    # What both removed, each may have replaced in its own way.
    if not (their and our) or sorted(texts_of([*their.before, *our.before])) != sorted(
        texts_of(old)
    ):
        return None
    changed = [each for change in (their, our) for side in change for each in side]
    kinds = {each.kind for each in changed} - {"comment"}
    keys = [{each.key for side in change for each in side} - {None} for change in (their, our)]
    if kinds not in ({"definition"}, {"import"}, {"entry"}) or keys[0] & keys[1]:
        return None
    if dependence(their, our) or any(
        _may_shadow(*each) for each in itertools.product(their.after, our.after)
    ):
        return None
    added = [*their.after, *our.after]
    if all(each.kind == "import" for each in added):
        added = list(heapq.merge(their.after, our.after, key=place_in_order))
    place = f" at upstream's line {upstream[0].start + 1}" if upstream else ""
    return MergedText(
        joined(added),
        (f"applied the additions and removals of both upstream and the patch{place}",),
    )


def _change(old: Sequence[Unit], new: Sequence[Unit]) -> Effect | None:
    """Return what a side removed and added, or None if it also repeated or reordered something."""
    had, has = set(texts_of(old)), set(texts_of(new))
    if [x for x in texts_of(old) if x in has] != [x for x in texts_of(new) if x in had]:
        return None
    return Effect([x for x in old if x.text not in has], [x for x in new if x.text not in had])


def _may_shadow(one: Unit, other: Unit) -> bool:
    """Tell whether order may matter in a dict, as in a table of prefixes that is tried in turn."""
    return any(
        key in text
        for first, second in ((one, other), (other, one))
        if len(first.nodes) == 2
        for key in strings(first.nodes[:1])
        for text in strings(second.nodes)
    )
