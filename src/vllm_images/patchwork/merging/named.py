"""Settle the parts of a block that are known by name, wherever in the block each side has them."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from vllm_images.patchwork.merging.aligning import align
from vllm_images.patchwork.merging.effects import imported
from vllm_images.patchwork.merging.imports import importing, merged_names, names_of
from vllm_images.patchwork.merging.markers import MergedText, clash
from vllm_images.patchwork.merging.units import Unit, by_key

MergeUnits = Callable[[Unit, Unit, Unit], MergedText]


@dataclass
class Block:
    old: list[Unit]
    upstream: list[Unit]
    patched: list[Unit]
    notes: list[str] = field(default_factory=list)


def settle_names(block: Block, merge: MergeUnits) -> None:
    """Rewrite the block so that only one side has changed each of these parts."""
    sides = [
        by_key(each for each in side if each.is_unordered)
        for side in (block.old, block.upstream, block.patched)
    ]
    in_upstream, in_patched = align(block.old, block.upstream), align(block.old, block.patched)
    for key in sides[0] | sides[2]:
        if any(key in side and not side[key] for side in sides):
            continue
        old, upstream, patched = (side.get(key) for side in sides)
        if patched and upstream and not old and _is_in_another_order(block, upstream, patched):
            reason = f"upstream has this at its line {upstream.start + 1}, and the order may matter"
            held = Unit("definition", clash("", "", patched.text, reason), patched.gap)
            block.patched[block.patched.index(patched)] = held
        elif any(each.kind == "import" for each in (old, patched) if each):
            if _text(old) not in (_text(patched), _text(upstream)):
                _settle_import(block, old, upstream, patched)
        elif patched and upstream and not old:
            if patched.code == upstream.code and _is_one_list(block, patched):
                block.patched.remove(patched)
                block.notes.append(already(upstream))
        elif old and patched and old.kind == "definition":
            if not upstream:
                _lose(block, old, patched)
            elif (old in in_upstream) != (old in in_patched):
                _follow(block, old, upstream, patched, old in in_patched, merge)


def already(unit: Unit | None) -> str:
    place = f" at its line {unit.start + 1}" if unit else ""
    return f"upstream already has the patch's change{place}"


def _text(unit: Unit | None) -> str | None:
    return unit.text if unit else None


def _is_in_another_order(block: Block, upstream: Unit, patched: Unit) -> bool:
    """Imports run in their order, and a dict may be tried in its."""
    is_of_dict = len(patched.nodes) == 2 and isinstance(patched.nodes[0], ast.expr)
    if not (patched.kind == "import" or is_of_dict) or not _is_one_list(block, patched):
        return False
    theirs, ours = (
        [each.key or each.code for each in side if each.kind != "comment"]
        for side in (block.upstream, block.patched)
    )
    above = {*theirs[: theirs.index(upstream.key or "")]} ^ {*ours[: ours.index(patched.key or "")]}
    return bool(above & set(theirs) & set(ours))


def _is_one_list(block: Block, unit: Unit) -> bool:
    """Tell whether the same name twice in this block would be in the same list or branch."""
    frames = sum(each.kind == "frame" for each in block.upstream)
    return frames <= (2 if unit.kind == "entry" else 1)


def _settle_import(
    block: Block, old: Unit | None, upstream: Unit | None, patched: Unit | None
) -> None:
    holder = upstream or patched
    removed = {*imported([old] if old else [])} - {*imported(block.patched)}
    is_elsewhere = removed & {*imported(each for each in block.upstream if each is not upstream)}
    if not holder or is_elsewhere or not _is_one_list(block, holder):
        return
    names = merged_names(old, upstream, patched)
    merged = importing(holder, names) if names else None
    if names and not merged:
        return
    for side, unit in ((block.old, old), (block.upstream, upstream), (block.patched, patched)):
        if unit:
            side[side.index(unit) : side.index(unit) + 1] = (
                [merged] if merged and unit is holder else []
            )
    if names == names_of(upstream):
        block.notes.append(already(upstream))
    else:
        block.notes.append(f"merged both sides' names in `{(holder.key or '').split(None, 1)[1]}`")


def _lose(block: Block, old: Unit, patched: Unit) -> None:
    if old.text != patched.text:
        reason = f"upstream no longer has {old.name} here, and it is not clear where it moved"
        held = Unit("definition", clash(old.text, "", patched.text, reason), patched.gap)
        block.old.remove(old)
        block.patched[block.patched.index(patched)] = held


def _follow(
    block: Block, old: Unit, upstream: Unit, patched: Unit, is_upstreams: bool, merge: MergeUnits
) -> None:
    """Merge a definition at the place that one side moved it to."""
    sides = [(block.upstream, upstream), (block.patched, patched)]
    (moving, moved), (staying, stayed) = sides if is_upstreams else reversed(sides)
    if stayed.text != old.text:
        text, notes = merge(old, upstream, patched)
        moving[moving.index(moved)] = Unit("definition", text, moved.gap, moved.start)
        staying[staying.index(stayed)] = replace(old, gap=stayed.gap)
        block.notes += [f"followed {old.name} to its new place in the file", *notes]
