"""Apply an exact replacement or a whole file to a tree.

Each function returns the changes that the part needs, returns nothing if it is already
there, or raises Drift.
"""

import hashlib

from . import evidence
from .drift import Drift, Unproven
from .evidence import Span
from .model import EditPart, FilePart
from .nearest import nearest_source
from .tree import Changes, Tree, split_lines, to_bytes, to_text


def edit(part: EditPart, tree: Tree) -> Changes:
    path, find, replace = part["file"], part["find"], part["replace"]
    text = read_text(path, tree)
    if uses_crlf(text) and "\r" not in find:
        find, replace = find.replace("\n", "\r\n"), replace.replace("\n", "\r\n")
    results = _spans(text, replace)
    if span := span_to_replace(_spans(text, find), results, path, text, find, replace):
        return {path: to_bytes(text[: span[0]] + replace + text[span[1] :])}
    (start, end), old, new = results[0], split_lines(find), split_lines(replace)
    before, after = text[:start].rpartition("\n")[2], text[end:].partition("\n")[0]
    first = text.count("\n", 0, start)
    doubt = evidence.open_deletion(old, new) or evidence.run_on(find, replace, before, after)
    doubt = doubt or evidence.commonplace(find, replace)
    if doubt := doubt or evidence.rival(split_lines(text), old, new, (first, first + len(new))):
        raise Unproven(path, doubt)
    return {}


def whole_file(part: FilePart, tree: Tree) -> Changes:
    path, content, expected = part["file"], to_bytes(part["content"]), part.get("replaces")
    current = tree.read(path)
    if current == content:
        return {}
    found = None if current is None else hashlib.sha256(current).hexdigest()
    if found == expected:
        return {path: content}
    if found is None:
        raise Drift(path, "does not exist")
    if expected is None:
        raise Drift(path, f"already exists with other content (sha256 {found})")
    raise Drift(path, f"has sha256 {found}, but the patch replaces {expected}")


def span_to_replace(
    anchors: list[Span], results: list[Span], path: str, text: str, old: str, new: str
) -> Span | None:
    """Return the anchor's one place, or None if the result occurs once with no anchor outside."""
    if len(results) == 1 and all(results[0][0] <= a and b <= results[0][1] for a, b in anchors):
        return None
    if len(anchors) == 1:
        return anchors[0]
    if anchors:
        first_line = old.strip().partition("\n")[0]
        raise Drift(path, f"has the text to replace {len(anchors)} times, not once: {first_line}")
    if evidence.looks_fixed(split_lines(text), split_lines(old), split_lines(new)):
        fault = "has the added lines, but mixed with others"
        raise Drift(path, fault, lambda: nearest_source(path, text, new), looks_fixed=True)
    raise Drift(
        path,
        "no longer has the code that the patch changes",
        lambda: nearest_source(path, text, old),
    )


def read_text(path: str, tree: Tree) -> str:
    content = tree.read(path)
    if content is None:
        raise Drift(path, "does not exist")
    return to_text(content)


def uses_crlf(text: str) -> bool:
    return 0 < text.count("\r\n") == text.count("\n")


def _spans(text: str, needle: str) -> list[Span]:
    """Return every occurrence, overlapping ones too, which str.count misses."""
    spans = []
    at = text.find(needle)
    while at >= 0:
        spans.append((at, at + len(needle)))
        at = text.find(needle, at + 1)
    return spans
