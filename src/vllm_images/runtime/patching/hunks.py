"""Apply one file's diff to a tree. Offsets are allowed, and fuzz is not."""

import itertools

from . import evidence
from .drift import Drift, HunksDrift, Unproven
from .edits import read_text, span_to_replace, uses_crlf, whole_file
from .evidence import Span
from .model import DiffPart, Hunk, Side
from .textdiff import blob_id
from .tree import Changes, Tree, split_lines, to_bytes

_SIDES: tuple[Side, Side] = ("old", "new")
_Places = dict[int, tuple[Side, Span]]  # which side of each hunk the file has, by its number


def file_change(part: DiffPart, tree: Tree) -> Changes:
    path, action, hunks = part["file"], part["action"], part["hunks"]
    # `--- a/x` with `@@ -0,0` creates x if it is absent, in GNU patch and in git.
    is_all_new = action == "change" and hunks and not _side(hunks, "old")
    if action == "add" or (is_all_new and len(hunks) == 1 and _creates(part, tree)):
        return whole_file({"file": path, "content": _side(hunks, "new")}, tree)
    if action == "delete":
        if tree.read(path) is None:
            return {}
        if read_text(path, tree) != _side(hunks, "old"):
            raise Drift(path, "is not the file that the diff deletes")
        return {path: None}
    source = part.get("renamed_from") or path
    if source != path and tree.read(source) is not None:
        if tree.read(path) is not None:
            raise Drift(path, f"already exists, so {source} cannot be renamed to it")
        text = read_text(source, tree)
        patched = _patched(part, text)
        return {source: None, path: to_bytes(text if patched is None else patched)}
    patched = _patched(part, read_text(path, tree))
    return {} if patched is None else {path: to_bytes(patched)}


def _creates(part: DiffPart, tree: Tree) -> bool:
    (hunk,), there = part["hunks"], tree.read(part["file"])
    return hunk["old_at"] == 0 and there in (None, to_bytes(_side([hunk], "new")))


def _patched(part: DiffPart, text: str) -> str | None:
    """Return the text with every hunk applied, or None if they are all there."""
    stated = _side(part["hunks"], "old") + _side(part["hunks"], "new")
    if not uses_crlf(text) or "\r" in stated:
        return _apply(part, text)
    try:  # an LF diff may be meant for a CRLF file
        patched = _apply(part, text.replace("\r\n", "\n"))
    except Drift as telling:
        try:
            return _apply(part, text)
        except Drift as literal:  # which would blame every hunk, for its line ends
            telling.is_unproven = literal.is_unproven
            raise telling from None
    return None if patched is None else patched.replace("\n", "\r\n")


def _apply(part: DiffPart, text: str) -> str | None:
    hunks, lines = part["hunks"], split_lines(text)
    named = _named_side(part, text)
    faults: dict[int, Drift] = {}
    if side := named or _side_at_stated_lines(part, lines):
        places = {number: (side, _stated(hunk, side)) for number, hunk in enumerate(hunks, 1)}
    else:
        places, faults = _search(part, lines)
    if faults and all(each.looks_fixed for each in faults.values()):
        hunks = [_narrowed(e) if n in faults else e for n, e in enumerate(hunks, 1)]
        if _are_all_there(part | {"hunks": hunks}, lines):
            return None
    if not named:
        _require_fit(part, places, faults, lines)
    if all(side == "new" for side, _ in places.values()):
        return None
    for number, (_, (start, end)) in reversed(places.items()):
        lines[start:end] = hunks[number - 1]["new"]
    return "".join(lines)


def _narrowed(hunk: Hunk) -> Hunk:
    """Return the hunk with one line of code on each side, if its definition is known.

    That shows a fix beside which upstream has changed more, but is too little to apply one by.
    """
    old, new = hunk["old"], hunk["new"]
    above = _spare_context(old, new)
    below = _spare_context(old[above:][::-1], new[above:][::-1])
    sections = filter(evidence.names_section, [*reversed(old[:above]), hunk.get("section", "")])
    if (section := next(sections, None)) is None:
        return hunk
    return hunk | {
        "old": old[above : len(old) - below],
        "new": new[above : len(new) - below],
        "first": hunk["first"] and not above,
        "last": hunk["last"] and not below,
        "new_at": hunk["new_at"] + above,
        "section": section.strip(),
    }


def _spare_context(old: list[str], new: list[str]) -> int:
    same = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
    return max((at for at, (line, _) in enumerate(same) if line.strip()), default=0)


def _are_all_there(part: DiffPart, lines: list[str]) -> bool:
    places, faults = _search(part, lines)
    try:
        _require_fit(part, places, faults, lines)
    except Drift:
        return False
    return all(side == "new" for side, _ in places.values())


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
            raise Drift(
                part["file"],
                "matches both the old and the new text of the diff; add context lines to the diff",
            )
    return sides[-1] if sides else None


def _search(part: DiffPart, lines: list[str]) -> tuple[_Places, dict[int, Drift]]:
    """Return where the hunks are, and the faults of those with no one place in their order."""
    path, text = part["file"], "".join(lines)
    places: _Places = {}
    faults: dict[int, Drift] = {}
    for number, hunk in enumerate(part["hunks"], 1):
        anchors, results = _spans(hunk, "old", lines), _spans(hunk, "new", lines)
        old, new = "".join(hunk["old"]), "".join(hunk["new"])
        if own := _own_result(hunk, anchors, results, lines):
            places[number] = ("new", own)
            continue
        if len(results) > 1 and not anchors:
            faults[number] = Unproven(path, f"it has that {len(results)} times")
            continue
        try:
            anchor = span_to_replace(anchors, results, path, text, old, new)
            places[number] = ("old", anchor) if anchor else ("new", results[0])
        except Drift as drift:
            drift.looks_fixed &= new not in text  # or it is there, but not at its end of the file
            faults[number] = drift
    for (earlier, (_, above)), (number, (_, (start, _))) in itertools.pairwise(places.items()):
        if above[1] > start:
            fault = f"has it at line {start + 1}, before the end of hunk {earlier}"
            faults[number] = Drift(path, fault)
    return places, faults


def _own_result(
    hunk: Hunk, anchors: list[Span], results: list[Span], lines: list[str]
) -> Span | None:
    """Return the result's place if the hunk's own definition has it once, and has no anchor."""
    section = hunk.get("section", "")
    if not evidence.names_section(section):
        return None
    own = [span for span in results if evidence.is_in_section(lines, section, span[0])]
    others = (span for span in anchors if evidence.is_in_section(lines, section, span[0]))
    is_alone = len(own) == 1 and all(own[0][0] <= a and b <= own[0][1] for a, b in others)
    return own[0] if is_alone else None


def _require_fit(
    part: DiffPart, places: _Places, unplaced: dict[int, Drift], lines: list[str]
) -> None:
    """Refuse unless all hunks apply or all are there, each at its own place."""
    path, sides = part["file"], {side for side, _ in places.values()}
    faults = dict(unplaced)
    for number, (side, span) in places.items():
        require = _require_own_anchor if side == "old" else _require_own_result
        try:
            require(path, part["hunks"][number - 1], span, lines)
        except Drift as doubt:
            faults.setdefault(number, doubt)
    if not faults and len(sides) < 2:
        return
    there = [n for n, (side, _) in places.items() if side == "new" and n not in faults]
    drift = HunksDrift(path, dict(sorted(faults.items())), there)
    if unplaced:
        drift.looks_fixed = "old" not in sides and all(e.looks_fixed for e in unplaced.values())
        drift.is_unproven = any(each.is_unproven for each in unplaced.values())
    else:
        drift.is_unproven = sides == {"new"}
    raise drift


def _require_own_anchor(path: str, hunk: Hunk, span: Span, lines: list[str]) -> None:
    """Refuse an anchor that may be a twin of the hunk's own place."""
    section, found = hunk.get("section", ""), f"has the code to change at line {span[0] + 1}"
    likes = evidence.likes(lines, hunk["old"], span)
    if not evidence.is_in_section(lines, section, span[0]):
        if any(evidence.is_in_section(lines, section, start) for start in likes):
            raise Drift(path, f"{found}, but it has changed in `{section}`")
    elif hunk["old_at"] == 0 and any(start < span[0] for start in likes):
        raise Drift(path, f"{found}, but it has changed at the top of the file")
    is_placed = evidence.names_section(section) and evidence.is_in_section(lines, section, span[0])
    for start, end in [] if span == _stated(hunk, "old") else _spans(hunk, "new", lines):
        is_apart = end <= span[0] or span[1] <= start
        if is_apart and (not is_placed or evidence.is_in_section(lines, section, start)):
            result = f"the result at line {start + 1}"
            raise Drift(
                path, f"{found} and {result}; either may be the code that the hunk is meant for"
            )


def _require_own_result(path: str, hunk: Hunk, span: Span, lines: list[str]) -> None:
    section, old, new = hunk.get("section", ""), hunk["old"], hunk["new"]
    doubt = evidence.open_deletion(old, new, (hunk["first"], hunk["last"]))
    if not evidence.is_in_section(lines, section, span[0]):
        doubt = f"line {span[0] + 1} is not in `{section}`"
    # At its stated line it is in doubt only beside the anchor, as the two may have been swapped.
    is_sure = span == _stated(hunk, "new") and all(
        start < span[1] and span[0] < end for start, end in _spans(hunk, "old", lines)
    )
    if doubt := doubt or (None if is_sure else evidence.rival(lines, old, new, span, section)):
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
