"""Decide whether text that looks like a patch's result shows the fix at the patch's own place."""

import difflib
import itertools
import keyword
import re
from collections import Counter
from collections.abc import Iterator, Sequence

Span = tuple[int, int]
Lines = Sequence[str]

_DEFINITION = re.compile(r"\s*(?:async +)?((?:class|def) +\w+)")
_LINE_END = re.compile(r"\s*([,:;)\]}#].*)?", re.DOTALL)
_WORD = re.compile(r"\w+")
_ALIKE = 0.4  # a place that has this share of the old text may be the patch's own
_SLACK = 6  # lines that upstream may have put among the old ones


def open_deletion(old: Lines, new: Lines, tied: tuple[bool, bool] = (False, False)) -> str | None:
    """Say so if lines go at an end that no context, and no end of the file, holds in place.

    What is left then looks the same whether upstream removed those lines or reworded them.
    """
    changes = difflib.SequenceMatcher(None, _bare(old), _bare(new), autojunk=False).get_opcodes()
    for (_, start, end, new_start, new_end), is_tied in zip(
        (changes[0], changes[-1]), tied, strict=True
    ):
        if end - start > new_end - new_start and not is_tied:
            return "the lines that the patch deletes may only have been reworded"
    return None


def commonplace(*texts: str) -> str | None:
    """Say so if a text, such as `return None` or a bracket, has no word that ties it to a place."""
    is_common = any(all(map(keyword.iskeyword, _WORD.findall(text))) for text in texts)
    return "the edit is too short to locate with certainty" if is_common else None


def run_on(find: str, replace: str, before: str, after: str) -> str | None:
    """Say so if a replacement is only part of something else, given the rest of its lines."""
    old, new = (re.findall(r"\w+|\S|\n", text) for text in (find, replace))
    starts_inside = old[:1] != new[:1] and replace[0] != "\n" and before.strip()
    is_cut = starts_inside and (re.search(r"#|[\w.]$", before) or _drops_start(old, new))
    ends_inside = old[-1:] != new[-1:] or _drops_start(old[::-1], new[::-1])
    runs_on = replace[-1] != "\n" and ends_inside and not _LINE_END.fullmatch(after)
    is_commented = "#" in before and replace[0] != "\n" and not replace.lstrip().startswith("#")
    return "it is only part of a longer line" if is_cut or runs_on or is_commented else None


def rival(lines: Lines, old: Lines, new: Lines, found: Span, section: str = "") -> str | None:
    """Say so if another place in the section is much like the old text and lacks the change."""
    places = _unfixed_places(lines, old, new, found)
    if (at := next((at for at in places if is_in_section(lines, section, at)), None)) is None:
        return None
    return f"line {at + 1} may be the code that the patch is meant for, and it lacks the change"


def names_section(section: str) -> bool:
    return _DEFINITION.match(section) is not None


def is_in_section(lines: Lines, section: str, at: int) -> bool:
    """Tell whether a line is under the definition that a hunk's header names, if it names one."""
    if not (named := _DEFINITION.match(section)):
        return True
    # git names the nearest top-level definition, or with its Python driver the nearest of all.
    for depth, found in enumerate(filter(None, map(_DEFINITION.match, reversed(lines[:at])))):
        is_top_level = not found[0][0].isspace()
        if is_top_level or (depth == 0 and found[1] == named[1]):
            return found[1] == named[1]
    return False


def likes(lines: Lines, old: Lines, found: Span) -> Iterator[int]:
    """Yield the start of each other place that is much like the old text."""
    return (start for start, _ in _places_like(_bare(lines), _bare(old), found))


def looks_fixed(lines: Lines, old: Lines, new: Lines) -> bool:
    """Tell whether the file has every added line, and no place that still looks unfixed."""
    added = set(_bare(new)) - set(_bare(old)) - {""}
    if not added or not added.issubset(map(str.strip, lines)):
        return False
    return next(_unfixed_places(lines, old, new, (0, 0), exact=False), None) is None


def _unfixed_places(
    lines: Lines, old: Lines, new: Lines, outside: Span, exact: bool = True
) -> Iterator[int]:
    """Yield the start of each place like the old text, unless it is a twin that is fixed too."""
    others, old, new = _bare(lines), _bare(old), [line for line in _bare(new) if line]
    others[slice(*outside)] = [""] * len(others[slice(*outside)])
    added, removed = Counter(new) - Counter(old), Counter(old) - Counter(new)
    joints = set(itertools.pairwise(new))
    reach = sum(added.values()) + 1 if exact else len(new)  # as added lines may lie at either end
    for start, end in _places_like(others, old, outside):
        near = [line for line in others[max(start - reach, 0) : end + reach] if line]
        # A line such as `return` counts only beside a neighbour that the patch gives it.
        placed = {line for pair in joints & set(itertools.pairwise(near)) for line in pair}
        placed = placed if exact else set(near)
        has_added = all(line in placed and near.count(line) >= new.count(line) for line in added)
        if not (added and has_added) or any(line in removed for line in others[start:end] if line):
            yield start


def _places_like(lines: Lines, old: Lines, outside: Span) -> Iterator[Span]:
    """Yield each place with a good share of the old lines, or with all but one of them."""
    wanted = {line for line in old if line}
    total = sum(map(len, wanted))
    enough = min(_ALIKE * total, total - max(map(len, wanted), default=0))
    if len(wanted) == 1:
        words = _WORD.findall("".join(wanted))
        wanted = {line for line in lines if words and _has_most(words, _WORD.findall(line))}
    hits = [
        at for at, line in enumerate(lines) if line in wanted and not outside[0] <= at < outside[1]
    ]
    reach = len(old) + _SLACK
    for index, start in enumerate(hits):
        near = [at for at in hits[index : index + reach] if at < start + reach]
        if sum(map(len, {lines[at] for at in near})) >= enough:
            yield start, near[-1] + 1


def _has_most(words: Lines, others: Lines) -> bool:
    """Tell whether one line may be another, edited. A single line is known only by its words."""
    shared, lost = set(words) & set(others), set(words) - set(others)
    starts_alike = words[:1] == others[:1] and len(lost) == 1
    return starts_alike or sum(map(len, shared)) > sum(map(len, lost))


def _drops_start(old: Lines, new: Lines) -> bool:
    return difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()[0][0] == "delete"


def _bare(lines: Lines) -> list[str]:
    return list(map(str.strip, lines))
