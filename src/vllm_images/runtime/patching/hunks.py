"""One file's diff against the tree: offsets are allowed, fuzz is not.

A hunk has `old` and `new` lines, their stated places `old_at` and `new_at` (from 0), and
`first` or `last` where its missing context ties it to that end of the file.
"""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

from .edits import Drift, Part, Span, read_text, span_to_replace, uses_crlf, whole_file
from .textdiff import blob_id
from .tree import Changes, Tree, split_lines, to_bytes

Hunk = dict[str, Any]


def file_change(part: Part, tree: Tree) -> Changes:
    path, action, hunks = part["file"], part["action"], part["hunks"]
    if action == "add":
        return whole_file({"file": path, "content": _side(hunks, "new")}, tree)
    if action == "delete":
        if tree.read(path) is None:
            return {}
        if read_text(path, tree) != _side(hunks, "old"):
            raise Drift(f"{path} is not the file that the diff deletes")
        return {path: None}
    source: str = part.get("renamed_from") or path
    if source != path and tree.read(source) is not None:
        if tree.read(path) is not None:
            raise Drift(f"{path} already exists, so {source} cannot be renamed to it")
        text = read_text(source, tree)
        patched = _patched(part, text)
        return {source: None, path: to_bytes(text if patched is None else patched)}
    patched = _patched(part, read_text(path, tree))
    return {} if patched is None else {path: to_bytes(patched)}


def _patched(part: Part, text: str) -> str | None:
    """The text with every hunk applied, or None if they are all there."""
    stated = _side(part["hunks"], "old") + _side(part["hunks"], "new")
    if uses_crlf(text) and "\r" not in stated:
        with contextlib.suppress(Drift):  # an LF diff may be meant for a CRLF file
            patched = _apply(part, text.replace("\r\n", "\n"))
            return None if patched is None else patched.replace("\n", "\r\n")
    return _apply(part, text)


def _apply(part: Part, text: str) -> str | None:
    hunks, lines = part["hunks"], split_lines(text)
    side = _named_side(part, text) or _side_at_stated_lines(part, lines)
    if side == "new":
        return None
    spans = [_stated(hunk, "old") for hunk in hunks] if side else _search(part, lines)
    if not spans:
        return None
    for hunk, (start, end) in reversed(list(zip(hunks, spans, strict=True))):
        lines[start:end] = hunk["new"]
    return "".join(lines)


def _named_side(part: Part, text: str) -> str | None:
    """The side whose git hash is this file's: exact even where the lines repeat."""
    found, lines = blob_id(to_bytes(text)), split_lines(text)
    for side, prefix in part.get("blobs", {}).items():
        if found.startswith(prefix) and _all_at_stated_lines(part, side, lines):
            return str(side)
    return None


def _side_at_stated_lines(part: Part, lines: list[str]) -> str | None:
    sides = [side for side in ("old", "new") if _all_at_stated_lines(part, side, lines)]
    if len(sides) == 2 and part["hunks"]:
        sides = [side for side in sides if _stated(part["hunks"][-1], side)[1] == len(lines)]
        if len(sides) != 1:
            raise Drift(f"{part['file']} fits the diff both before and after; add context lines")
    return sides[-1] if sides else None


def _search(part: Part, lines: list[str]) -> list[Span]:
    path, text = part["file"], "".join(lines)
    found = []
    for hunk in part["hunks"]:
        anchors, results = _spans(hunk, "old", lines), _spans(hunk, "new", lines)
        old, new = "".join(hunk["old"]), "".join(hunk["new"])
        found.append(span_to_replace(anchors, results, path, text, old, new))
    spans = [span for span in found if span]
    if spans and len(spans) < len(found):
        raise Drift(f"{path} already has hunk {found.index(None) + 1}, but not all the others")
    if any(above[1] > below[0] for above, below in itertools.pairwise(spans)):
        raise Drift(f"{path} has the diff's hunks in another order")
    return spans


def _all_at_stated_lines(part: Part, side: str, lines: list[str]) -> bool:
    return all(_fits(hunk, side, lines, hunk[f"{side}_at"]) for hunk in part["hunks"])


def _spans(hunk: Hunk, side: str, lines: list[str]) -> list[Span]:
    size = len(hunk[side])
    return [(at, at + size) for at in range(len(lines) - size + 1) if _fits(hunk, side, lines, at)]


def _fits(hunk: Hunk, side: str, lines: list[str], at: int) -> bool:
    end = at + len(hunk[side])
    if (hunk["first"] and at != 0) or (hunk["last"] and end != len(lines)):
        return False
    return bool(lines[at:end] == hunk[side])


def _stated(hunk: Hunk, side: str) -> Span:
    return hunk[f"{side}_at"], hunk[f"{side}_at"] + len(hunk[side])


def _side(hunks: list[Hunk], side: str) -> str:
    return "".join(line for hunk in hunks for line in hunk[side])
