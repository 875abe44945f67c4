"""Merge Python where git cannot, by looking at which statements and items each side changed."""

import ast
import copy
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from vllm_images.patchwork.merging.aligning import align
from vllm_images.patchwork.merging.effects import Effect, dependence
from vllm_images.patchwork.merging.gaps import merge_gap
from vllm_images.patchwork.merging.lines import merge_lines
from vllm_images.patchwork.merging.markers import MergedText
from vllm_images.patchwork.merging.named import Block, already, settle_names
from vllm_images.patchwork.merging.units import Unit, codes_of, is_class, joined, texts_of


class _Step(NamedTuple):
    """This is one unit that all three versions have, or else what lies between two such units."""

    old: Sequence[Unit]
    upstream: Sequence[Unit]
    patched: Sequence[Unit]
    is_kept: bool = False

    def changes(self, side: Sequence[Unit]) -> bool:
        return texts_of(side) != texts_of(self.old)

    @property
    def is_alone(self) -> bool:
        """Tell whether it keeps the changes above and below it apart."""
        is_changed = self.changes(self.upstream) or self.changes(self.patched)
        return self.is_kept and (not is_changed or self.old[0].kind == "definition")


def merge_units(old: Unit, upstream: Unit, patched: Unit) -> MergedText:
    """Merge three versions of a module, or of one unit in it."""
    if old.text == upstream.text or patched.text in (old.text, upstream.text):
        return merge_lines(old.text, upstream.text, patched.text)
    # Git could take one function's lines for another's, so it is not given several at once.
    has_members = old.kind == "module" or is_class(old)
    if not has_members and (by_git := merge_lines(old.text, upstream.text, patched.text)).is_clean:
        return by_git
    if has_change(old, upstream, patched):
        return MergedText(upstream.text, (already(upstream),))
    if upstream.code == old.code and _comments(upstream) == _comments(old):
        note = f"upstream changed only the formatting at its line {upstream.start + 1}"
        return MergedText(patched.text, (note,))
    if old.kind != "module" and not (old.parts and upstream.parts and patched.parts):
        return merge_lines(old.text, upstream.text, patched.text)
    block = Block([*old.parts], [*upstream.parts], [*patched.parts])
    settle_names(block, merge_units)
    merged = [MergedText("", tuple(block.notes))]
    for is_alone, group in itertools.groupby(_steps(block), lambda step: step.is_alone):
        steps = list(group)
        merged += map(_merge_kept, steps) if is_alone else [_merge_neighbours(steps)]
    return _together(merged)


def _comments(unit: Unit) -> list[str]:
    return re.findall(r"#.*", unit.text)


def _together(merged: Sequence[MergedText]) -> MergedText:
    notes = tuple(note for each in merged for note in each.notes)
    return MergedText("".join(each.text for each in merged), notes)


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


def _merge_kept(step: _Step) -> MergedText:
    (old,), (upstream,), (patched,) = step[:3]
    text, notes = merge_units(old, upstream, patched)
    return MergedText((patched.gap if upstream.gap == old.gap else upstream.gap) + text, notes)


def _merge_neighbours(steps: list[_Step]) -> MergedText:
    """Merge a run of changes with no unchanged unit between them."""
    old, upstream, patched = (
        "".join(joined(units) for units in side)
        for side in zip(*(s[:3] for s in steps), strict=True)
    )
    if (by_git := merge_lines(old, upstream, patched)).is_clean:
        return by_git
    merged = [_merge_kept(step) if step.is_kept else merge_gap(*step[:3]) for step in steps]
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
        is_shared = codes_of(their.upstream) == codes_of(their.patched)
        changes = Effect(our.old, our.patched), Effect(their.old, their.upstream)
        if our is not their and not is_shared and (reason := dependence(*changes)):
            return merge_lines(old, upstream, patched, reason)
    text, notes = result = _together(settled)
    if not result.is_clean:  # a conflict inside one block is easier to read than the whole run
        return result if len(steps) == 1 else by_git
    near = next((each for step in steps for each in step.upstream), None)
    if not ours:
        return MergedText(text, notes or (already(near),))
    if near and len(steps) > 1 and not notes:
        notes = (f"merged separate edits next to each other at upstream's line {near.start + 1}",)
    return MergedText(text, notes)


def has_change(old: Unit, upstream: Unit, patched: Unit) -> bool:
    """A simple statement may also pass keywords that the patch has never heard of."""
    if patched.code == old.code:
        return False
    if upstream.code == patched.code:
        return True
    if any(each.kind != "statement" or hasattr(each.nodes[0], "body") for each in (old, upstream)):
        return False
    known = _keywords(patched)
    # Where the patch drops a keyword, one that is new upstream may be that one renamed.
    if not _keywords(old) <= known or upstream.indent != patched.indent:
        return False
    return _reduced(upstream, known) == _reduced(patched, known) != _reduced(old, known)


def _keywords(unit: Unit) -> set[str | None]:
    nodes = (each for node in unit.nodes for each in ast.walk(node))
    return {each.arg for each in nodes if isinstance(each, ast.keyword)}


def _reduced(unit: Unit, keywords: Collection[str | None]) -> str:
    node = copy.deepcopy(unit.nodes[0])
    for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
        kept = (each for each in call.keywords if each.arg in keywords or not each.arg)
        call.keywords = sorted(kept, key=lambda each: each.arg or "")
    return ast.dump(node)
