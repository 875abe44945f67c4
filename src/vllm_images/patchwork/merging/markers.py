"""Hold a conflict as one line of a text while merging goes on, and write its markers at the end."""

import difflib
import json
from collections.abc import Iterator
from typing import NamedTuple

from vllm_images.runtime.patching.tree import split_lines

_HELD = "\x01conflict\x01"  # not Python, so a text that holds one is never merged by its syntax


class MergedText(NamedTuple):
    text: str
    notes: tuple[str, ...] = ()

    @property
    def is_clean(self) -> bool:
        return _HELD not in self.text


def clash(old: str, upstream: str, patched: str, reason: str) -> str:
    """Return the line that stands for a conflict."""
    inner: list[str] = []
    sides = []
    for side in (old, upstream, patched):
        lines = split_lines(side)
        inner += [line for line in lines if line.startswith(_HELD)]  # markers must not nest
        sides.append("".join(line for line in lines if not line.startswith(_HELD)))
    return f"{_HELD}{json.dumps([*sides, reason])}\n" + "".join(dict.fromkeys(inner))


def changes_alone(old: str, patched: str, reason: str) -> str:
    """Return a conflict for each hunk of a change whose file is gone, with some lines around it."""
    before, after = split_lines(old), split_lines(patched)
    hunks = difflib.SequenceMatcher(None, before, after).get_grouped_opcodes()
    spans = [(slice(each[0][1], each[-1][2]), slice(each[0][3], each[-1][4])) for each in hunks]
    held = [clash("".join(before[was]), "", "".join(after[now]), reason) for was, now in spans]
    return "".join(held) or clash(old, "", patched, reason)


def upstreams_side(text: str) -> str:
    """Return the text with upstream's version at each conflict."""
    lines = split_lines(text)
    return "".join(
        json.loads(e.removeprefix(_HELD))[1] if e.startswith(_HELD) else e for e in lines
    )


def with_markers(text: str, labels: tuple[str, str, str]) -> tuple[str, list[tuple[int, str]]]:
    """Return the text with git's diff3 markers, and the line and the reason of each conflict."""
    lines: list[str] = []
    found = []
    for line in split_lines(text):
        if line.startswith(_HELD):
            old, upstream, patched, reason = json.loads(line.removeprefix(_HELD))
            found.append((len(lines) + 1, reason))
            lines += _marked(old, upstream, patched, labels)
        else:
            lines.append(line)
    return "".join(lines), found


def _marked(old: str, upstream: str, patched: str, labels: tuple[str, str, str]) -> Iterator[str]:
    end = "\r\n" if (upstream or patched).endswith("\r\n") else "\n"
    for marker, side in (
        (f"<<<<<<< {labels[0]}", upstream),
        (f"||||||| {labels[1]}", old),
        ("=======", patched),
        (f">>>>>>> {labels[2]}", ""),
    ):
        yield marker + end
        yield from (line if line.endswith("\n") else line + end for line in split_lines(side))
