"""Apply an exact replacement or a whole file to a tree.

Each function returns the changes that the part needs, returns nothing if it is already
there, or raises Drift.
"""

import hashlib

from .model import EditPart, FilePart
from .textdiff import nearest_source
from .tree import Changes, Tree, to_bytes, to_text

Span = tuple[int, int]


class Drift(Exception):
    """The source is neither what the part expects nor what it would make."""


def edit(part: EditPart, tree: Tree) -> Changes:
    path, find, replace = part["file"], part["find"], part["replace"]
    text = read_text(path, tree)
    if uses_crlf(text) and "\r" not in find:
        find, replace = find.replace("\n", "\r\n"), replace.replace("\n", "\r\n")
    span = span_to_replace(_spans(text, find), _spans(text, replace), path, text, find, replace)
    return {path: to_bytes(text[: span[0]] + replace + text[span[1] :])} if span else {}


def whole_file(part: FilePart, tree: Tree) -> Changes:
    path, content, expected = part["file"], to_bytes(part["content"]), part.get("replaces")
    current = tree.read(path)
    if current == content:
        return {}
    found = None if current is None else hashlib.sha256(current).hexdigest()
    if found == expected:
        return {path: content}
    if found is None:
        raise Drift(f"{path} does not exist")
    if expected is None:
        raise Drift(f"{path} already exists with other content (sha256 {found})")
    raise Drift(f"{path} has sha256 {found}, but the patch replaces {expected}")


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
        raise Drift(f"{path} has the anchor {len(anchors)} times, not once: {first_line}")
    added = (
        {line.strip() for line in new.split("\n")}
        - {line.strip() for line in old.split("\n")}
        - {""}
    )
    if added and all(line in text for line in added):
        raise Drift(
            f"{path} has the added lines among others, so the fix may have landed. If so, retire "
            "the patch or give it `fixed_when`. Nearest to the "
            f"result:\n{nearest_source(path, text, new)}"
        )
    raise Drift(f"{path} lacks the anchor; nearest:\n{nearest_source(path, text, old)}")


def read_text(path: str, tree: Tree) -> str:
    content = tree.read(path)
    if content is None:
        raise Drift(f"{path} does not exist")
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
