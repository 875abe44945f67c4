"""Say which unit of a later version is which unit of the ancestor."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from vllm_images.patchwork.merging.units import Unit, by_key

_EDITED = 0.6  # the share of its words that a unit keeps, if it was edited and not replaced
_FRAMES = ("head", "frame")

Pairs = Iterator[tuple[Unit, Unit]]


def align(old: Sequence[Unit], new: Sequence[Unit]) -> dict[Unit, Unit]:
    """Return the counterpart of each old unit that has one. Counterparts keep their order."""
    keys = [by_key(each for each in side if each.is_unordered) for side in (old, new)]

    def token(unit: Unit) -> str:
        key = unit.key if unit.is_unordered else None
        return key if key and all(each.get(key) for each in keys) else unit.text

    pairs: dict[Unit, Unit] = {}
    for tag, before, after in _runs(old, new, [*map(token, old)], [*map(token, new)]):
        pairs.update(zip(before, after, strict=True) if tag == "equal" else _edited(before, after))
    return pairs


def likeness(one: str, other: str) -> float:
    """Return the share of their pairs of words that two texts have in common, from 0 to 1."""
    first, second = _word_pairs(one), _word_pairs(other)
    return 2 * (first & second).total() / (first.total() + second.total())


@functools.lru_cache(maxsize=8)
def _word_pairs(text: str) -> Counter[tuple[str, str]]:
    words = re.findall(r"\w+", text)
    return Counter(zip(["", *words], [*words, ""], strict=True))


def _runs(
    old: Sequence[Unit], new: Sequence[Unit], old_tokens: list[str], new_tokens: list[str]
) -> Iterator[tuple[str, Sequence[Unit], Sequence[Unit]]]:
    matcher = difflib.SequenceMatcher(None, old_tokens, new_tokens, autojunk=False)
    for tag, first, end, new_first, new_end in matcher.get_opcodes():
        yield tag, old[first:end], new[new_first:new_end]


def _edited(old: Sequence[Unit], new: Sequence[Unit]) -> Pairs:
    """Pair the units of a run that changed. None is paired across a frame such as `else:`."""
    old_frames, new_frames = (
        [at for at, each in enumerate(side) if each.kind in _FRAMES] for side in (old, new)
    )
    if len(old_frames) != len(new_frames):
        return
    first = new_first = 0
    for end, new_end in zip(old_frames, new_frames, strict=True):
        yield from _by_identity(old[first:end], new[new_first:new_end])
        yield old[end], new[new_end]
        first, new_first = end + 1, new_end + 1
    yield from _by_identity(old[first:], new[new_first:])


def _by_identity(old: Sequence[Unit], new: Sequence[Unit]) -> Pairs:
    old, new = ([each for each in side if each.kind != "comment"] for side in (old, new))
    keys = by_key(old), by_key(new)

    def token(unit: Unit) -> str:
        return unit.key if unit.key and all(each.get(unit.key) for each in keys) else unit.code

    for tag, before, after in _runs(old, new, [*map(token, old)], [*map(token, new)]):
        is_in_place = len(before) == len(after) and all(map(_is_edit, before, after))
        if tag == "equal" or is_in_place:
            yield from zip(before, after, strict=True)


def _is_edit(old: Unit, new: Unit) -> bool:
    if old.is_unordered or (old.kind, old.indent) != (new.kind, new.indent):
        return False
    before, after = (re.findall(r"\w+|\S", each.text) for each in (old, new))
    is_same_form = list(map(type, old.nodes)) == list(map(type, new.nodes))
    return is_same_form and difflib.SequenceMatcher(None, before, after).ratio() >= _EDITED
