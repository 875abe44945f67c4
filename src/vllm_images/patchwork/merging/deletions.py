"""Catch lines that the patch deletes and upstream only moved. To git, both sides deleted them."""

import difflib
import re
from collections.abc import Iterator

from vllm_images.patchwork.merging.markers import MergedText, clash
from vllm_images.patchwork.merging.search import MoveSearch
from vllm_images.patchwork.merging.texts import Texts
from vllm_images.runtime.patching.tree import split_lines, to_text

_BETWEEN_LINES = r"(?:[ \t]*#.*)?(?:\s*\n[ \t]*#.*)*\s*\n[ \t]*"
_IMPORTED = re.compile(r"(from|import) .*|[\w ]+,")


class _Deletion:
    def __init__(self, path: str, lines: list[str]) -> None:
        self.path = path
        self.text = "".join(lines)
        self.code = [each.strip() for each in lines if each.strip()[:1] not in ("", "#")]
        escaped = _BETWEEN_LINES.join(map(re.escape, self.code))
        self.pattern = re.compile(rf"(?m)^[ \t]*{escaped}[ \t]*(?:#.*)?\r?$\n?")

    def count(self, text: str) -> int:
        return len(self.pattern.findall(text))

    def marked(self, text: str) -> str:
        *_, found = self.pattern.finditer(text)
        reason = f"the patch deletes these lines from {self.path}, and upstream may have moved them"
        return text[: found.start()] + clash(self.text, found[0], "", reason) + text[found.end() :]


def _deletions(path: str, texts: Texts) -> Iterator[_Deletion]:
    old, patched = split_lines(texts.old), split_lines(texts.patched)
    opcodes = difflib.SequenceMatcher(None, old, patched).get_opcodes()
    for first, end in (each[1:3] for each in opcodes if each[0] == "delete"):
        deletion = _Deletion(path, old[first:end])
        is_code = path.endswith(".py") and re.search(r"\w", "".join(deletion.code))
        if is_code and deletion.count(texts.patched) < deletion.count(texts.old):
            yield deletion


def moved_in_file(path: str, texts: Texts, merged: MergedText) -> MergedText:
    """Return the merged file, with a conflict wherever a deletion had no effect."""
    for each in _deletions(path, texts):
        left = each.count(merged.text)
        if left > each.count(texts.patched) and left >= each.count(texts.upstream):
            merged = merged._replace(text=each.marked(merged.text))
    return merged


def moved_out_of_file(
    search: MoveSearch, path: str, texts: Texts
) -> Iterator[tuple[str, MergedText]]:
    """Yield another file with a conflict, for each deletion whose lines have turned up there."""
    for each in _deletions(path, texts):
        if _IMPORTED.fullmatch(each.code[0]):
            continue
        holding = search.holding(path, max(each.code, key=len))
        places = [there for there, text in holding.items() if each.count(text)]
        # Lines that other files had all along are too common to show a move.
        earlier = (to_text(search.ancestor.read(there) or b"") for there in places)
        if places and path not in places and not any(map(each.count, earlier)):
            yield places[0], MergedText(each.marked(holding[places[0]]))
