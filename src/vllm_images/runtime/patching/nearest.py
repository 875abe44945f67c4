"""Find the lines of a drifted file that are most like what a patch expects.

Each expected line, and each word of a line that is gone, votes for the places where it is found.
Only the few best places are then compared in full.
"""

import difflib
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

_WORD = re.compile(r"\w{3,}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SEARCHED_WORDS = 10
_COMMON = 40  # a line or a word that occurs more often says nothing about the place
_COMPARED_LINES = 24  # so a short text, which votes less surely, is compared with more places
_COMPARED_LETTERS = 4000
_ALIKE = 0.2
_END = 12  # letters
_SLACK = 12  # lines that upstream may have put among the expected ones
_SHOWN_LINES = 30
_Votes = dict[int, float]  # by the line at which the expected text would start


class _File:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = text.split("\n")
        self.bare = list(map(str.strip, self.lines))

    def lines_with(self, word: str) -> list[int]:
        """Return the lines that hold a word, or none if it is common."""
        found: list[int] = []
        line, end = 0, 0
        while (at := self.text.find(word, end)) >= 0:
            if len(found) == _COMMON:
                return []
            line += self.text.count("\n", end, at)
            found.append(line)
            end = at + len(word)
        return found


_file = functools.lru_cache(maxsize=2)(_File)  # the hunks of one file come together


def nearest_source(path: str, text: str, expected: str) -> str:
    """Return a small diff from the expected text to the lines most like it, if any are like it."""
    file, wanted = _file(text), expected.strip("\n").split("\n")
    bare = list(map(str.strip, wanted))
    starts = _best_starts(_votes(file, bare))[: max(_COMPARED_LINES // len(wanted), 4)]
    triples = _triples(wanted)
    likeness = {
        (start, end): _likeness(triples, _triples(file.lines[start:end]))
        for start, end in dict.fromkeys(_aligned(file, bare, each) for each in starts)
    }
    if max(likeness.values(), default=0) < _ALIKE:
        return ""
    start, end = max(likeness, key=likeness.__getitem__)
    body = list(difflib.unified_diff(wanted, file.lines[start:end], lineterm=""))[3:]
    shown = body[:_SHOWN_LINES] + [" ..."] * (len(body) > _SHOWN_LINES)
    same = [" (the same lines, but the hunk's context ties it to an end of the file)"]
    return "\n".join(["--- expected", f"+++ {path}:{start + 1}", *(shown or same)])


def _votes(file: _File, wanted: Sequence[str]) -> _Votes:
    offsets = {line: offset for offset, line in enumerate(wanted) if line}
    hits: dict[str, list[int]] = defaultdict(list)
    for at in itertools.compress(itertools.count(), map(offsets.__contains__, file.bare)):
        hits[file.bare[at]].append(at)
    votes: _Votes = defaultdict(float)

    def vote(needle: str, offset: int, found: Sequence[int]) -> None:
        for at in found:
            votes[at - offset] += len(needle) / len(found) ** 0.5

    for line, found in hits.items():
        vote(line, offsets[line], found if len(found) <= _COMMON else [])
    gone = {line: offset for line, offset in offsets.items() if line not in hits}
    if 2 * max(votes.values(), default=0) > sum(map(len, offsets)):
        return votes
    for split in (_WORD.findall, _fragments, _triples_of):
        needles = {each: offset for line, offset in gone.items() for each in split(line)}
        for needle in sorted(needles, key=len, reverse=True)[:_SEARCHED_WORDS]:
            vote(needle, needles[needle], file.lines_with(needle))
        if votes and (hits or split is _fragments):
            break
    return votes


def _fragments(line: str) -> list[str]:
    """Return the parts by which a line may still be known after a name in it has changed."""
    spans = [each.span() for each in _PIECE.finditer(line)]
    pairs = [line[first[0] : second[1]] for first, second in itertools.pairwise(spans)]
    pieces = [line[start:end] for start, end in spans if end - start > 3]
    return [line[:_END], line[-_END:], *pairs, *pieces]


def _triples_of(line: str) -> list[str]:
    return [line[at : at + 3] for at in range(max(len(line) - 2, 1))]


def _best_starts(votes: _Votes) -> list[int]:
    """Return the starts, first those with the most votes at and around them."""
    starts = sorted(votes)
    totals = dict(votes)
    for index, start in enumerate(starts):
        for other in itertools.takewhile((start + _SLACK).__ge__, starts[index + 1 : index + 8]):
            totals[start] += votes[other] / 2
            totals[other] += votes[start] / 2
    return sorted(starts, key=totals.__getitem__, reverse=True)


def _aligned(file: _File, wanted: Sequence[str], start: int) -> tuple[int, int]:
    """Return the lines about a start that match, with room for what lies at the ends unmatched."""
    first = max(start - _SLACK, 0)
    near = file.bare[first : max(start + len(wanted) + _SLACK, 0)]
    matcher = difflib.SequenceMatcher(None, wanted, near, autojunk=False)
    blocks = [
        each
        for each in matcher.get_matching_blocks()
        if _WORD.search("".join(wanted[each.a : each.a + each.size]))
    ]
    if not blocks:
        return max(start, 0), max(start, 0) + len(wanted)
    head, tail = blocks[0], blocks[-1]
    return max(first + head.b - head.a, 0), first + tail.b - tail.a + len(wanted)


def _triples(lines: Sequence[str]) -> set[tuple[str, ...]]:
    text = "\n" + "\n".join(lines)[:_COMPARED_LETTERS] + "\n"
    return set(zip(text, text[1:], text[2:], strict=False))


def _likeness(expected: set[tuple[str, ...]], found: set[tuple[str, ...]]) -> float:
    """Return the share of the expected that is there. What else is there counts a little."""
    return len(expected & found) / (len(expected) + len(found - expected) / 4 or 1)
