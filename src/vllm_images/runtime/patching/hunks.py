"""Apply one file's diff to a tree. Offsets are allowed, and fuzz is not."""

import contextlib
import itertools

from . import evidence
from .edits import Drift, Unproven, read_text, span_to_replace, uses_crlf, whole_file
from .evidence import Span
from .model import DiffPart, Hunk, Side
from .textdiff import blob_id
from .tree import Changes, Tree, split_lines, to_bytes

_SIDES: tuple[Side, Side] = ("old", "new")


def file_change(part: DiffPart, tree: Tree) -> Changes:
    path, action, hunks = part["file"], part["action"], part["hunks"]
    if action == "add":
        return whole_file({"file": path, "content": _side(hunks, "new")}, tree)
    if action == "delete":
        if tree.read(path) is None:
            return {}
        if read_text(path, tree) != _side(hunks, "old"):
            raise Drift(f"{path} is not the file that the diff deletes")
        return {path: None}
    source = part.get("renamed_from") or path
    if source != path and tree.read(source) is not None:
        if tree.read(path) is not None:
            raise Drift(f"{path} already exists, so {source} cannot be renamed to it")
        text = read_text(source, tree)
        patched = _patched(part, text)
        return {source: None, path: to_bytes(text if patched is None else patched)}
    patched = _patched(part, read_text(path, tree))
    return {} if patched is None else {path: to_bytes(patched)}


def _patched(part: DiffPart, text: str) -> str | None:
    """Return the text with every hunk applied, or None if they are all there."""
    stated = _side(part["hunks"], "old") + _side(part["hunks"], "new")
    if uses_crlf(text) and "\r" not in stated:
        with contextlib.suppress(Drift):  # an LF diff may be meant for a CRLF file
            patched = _apply(part, text.replace("\r\n", "\n"))
            return None if patched is None else patched.replace("\n", "\r\n")
    return _apply(part, text)


def _apply(part: DiffPart, text: str) -> str | None:
    hunks, lines = part["hunks"], split_lines(text)
    named = _named_side(part, text)
    if side := named or _side_at_stated_lines(part, lines):
        spans = [_stated(hunk, side) for hunk in hunks]
    else:
        side, spans = _search(part, lines)
    for hunk, span in [] if named else zip(hunks, spans, strict=True):
        (_require_own_anchor if side == "old" else _require_own_result)(
            part["file"], hunk, span, lines
        )
    if side == "new" or not hunks:
        return None
    for hunk, (start, end) in reversed(list(zip(hunks, spans, strict=True))):
        lines[start:end] = hunk["new"]
    return "".join(lines)


def _named_side(part: DiffPart, text: str) -> Side | None:
    """Return the side whose git hash is this file's, which is exact even where lines repeat."""
    found, lines = blob_id(to_bytes(text)), split_lines(text)
    for side, prefix in part.get("blobs", {}).items():
        if found.startswith(prefix) and _all_at_stated_lines(part, side, lines):
            return side
    return None


def _side_at_stated_lines(part: DiffPart, lines: list[str]) -> Side | None:
    sides = [side for side in _SIDES if _all_at_stated_lines(part, side, lines)]
    if len(sides) == 2 and part["hunks"]:
        sides = [side for side in sides if _stated(part["hunks"][-1], side)[1] == len(lines)]
        if len(sides) != 1:
            raise Drift(f"{part['file']} fits the diff both before and after; add context lines")
    return sides[-1] if sides else None


def _search(part: DiffPart, lines: list[str]) -> tuple[Side, list[Span]]:
    path, text = part["file"], "".join(lines)
    found: list[tuple[Side, Span]] = []
    drifts = []
    for hunk in part["hunks"]:
        anchors, results = _spans(hunk, "old", lines), _spans(hunk, "new", lines)
        old, new = "".join(hunk["old"]), "".join(hunk["new"])
        if len(results) > 1 and not anchors:
            raise Unproven(path, f"it has that {len(results)} times")
        try:
            anchor = span_to_replace(anchors, results, path, text, old, new)
            found.append(("old", anchor) if anchor else ("new", results[0]))
        except Drift as drift:
            drift.looks_fixed &= new not in text  # or it is there, but not at its end of the file
            drifts.append(drift)
    sides, spans = [side for side, _ in found], [span for _, span in found]
    if drifts:
        telling = min(drifts, key=lambda drift: drift.looks_fixed)
        raise Drift(str(telling), telling.looks_fixed and "old" not in sides)
    if len(set(sides)) > 1:
        raise Drift(f"{path} already has hunk {sides.index('new') + 1}, but not all the others")
    if any(above[1] > below[0] for above, below in itertools.pairwise(spans)):
        raise Drift(f"{path} has the diff's hunks in another order")
    return sides[0], spans


def _require_own_anchor(path: str, hunk: Hunk, span: Span, lines: list[str]) -> None:
    """Refuse an anchor that may be a twin of the hunk's own place."""
    section, found = hunk.get("section", ""), f"{path} has the anchor at line {span[0] + 1}"
    likes = evidence.likes(lines, hunk["old"], span)
    if not evidence.is_in_section(lines, section, span[0]):
        if any(evidence.is_in_section(lines, section, start) for start in likes):
            raise Drift(f"{found}, but it has changed in `{section}`")
    elif hunk["old_at"] == 0 and any(start < span[0] for start in likes):
        raise Drift(f"{found}, but it has changed at the top of the file")
    is_placed = evidence.names_section(section) and evidence.is_in_section(lines, section, span[0])
    for start, end in [] if span == _stated(hunk, "old") else _spans(hunk, "new", lines):
        is_apart = end <= span[0] or span[1] <= start
        if is_apart and (not is_placed or evidence.is_in_section(lines, section, start)):
            raise Drift(f"{found} and the result at line {start + 1}; either may be the hunk's own")


def _require_own_result(path: str, hunk: Hunk, span: Span, lines: list[str]) -> None:
    section, old, new = hunk.get("section", ""), hunk["old"], hunk["new"]
    doubt = evidence.open_deletion(old, new, (hunk["first"], hunk["last"]))
    if not evidence.is_in_section(lines, section, span[0]):
        doubt = f"line {span[0] + 1} is not in `{section}`"
    is_unmoved = span == _stated(hunk, "new")
    if doubt := doubt or (None if is_unmoved else evidence.rival(lines, old, new, span)):
        raise Unproven(path, doubt)


def _all_at_stated_lines(part: DiffPart, side: Side, lines: list[str]) -> bool:
    return all(_fits(hunk, side, lines, _stated(hunk, side)[0]) for hunk in part["hunks"])


def _spans(hunk: Hunk, side: Side, lines: list[str]) -> list[Span]:
    wanted = hunk[side]
    starts = [at for at, line in enumerate(lines) if line == wanted[0]] if wanted else [0]
    return [(at, at + len(wanted)) for at in starts if _fits(hunk, side, lines, at)]


def _fits(hunk: Hunk, side: Side, lines: list[str], at: int) -> bool:
    end = at + len(hunk[side])
    if (hunk["first"] and at != 0) or (hunk["last"] and end != len(lines)):
        return False
    return lines[at:end] == hunk[side]


def _stated(hunk: Hunk, side: Side) -> Span:
    start = hunk["old_at"] if side == "old" else hunk["new_at"]
    return start, start + len(hunk[side])


def _side(hunks: list[Hunk], side: Side) -> str:
    return "".join(line for hunk in hunks for line in hunk[side])
