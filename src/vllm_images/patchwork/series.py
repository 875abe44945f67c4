"""Reverse diffs, or fold a series into one, from their own lines alone."""

import difflib
import itertools
from collections.abc import Iterator, Sequence

from vllm_images.errors import BadInput
from vllm_images.runtime.patching.model import Action, DiffPart, Hunk

_OPPOSITES: dict[Action, Action] = {"add": "delete", "delete": "add"}
_MOST_LINES = 1_000_000
Line = str | int  # a line's text, or its number in the original file


def reverse(parts: Sequence[DiffPart]) -> list[DiffPart]:
    return [_reversed(part) for part in reversed(parts)]


def squash(parts: Sequence[DiffPart]) -> list[DiffPart]:
    """Return one part for each file, as a patch is checked by its whole result."""
    chains: list[list[DiffPart]] = []
    by_path: dict[str, list[DiffPart]] = {}
    for part in parts:
        by_path[part["file"]] = chain = by_path.pop(_source(part), [])
        chains += [] if chain else [chain]
        chain.append(part)
    return [part for chain in chains for part in (_folded(chain) if chain[1:] else chain)]


def diff_text(parts: Sequence[DiffPart]) -> str:
    unended = "\n\\ No newline at end of file\n"
    lines = (line for part in parts for line in _lines(part))
    return "".join(line if line.endswith("\n") else line + unended for line in lines)


def _reversed(part: DiffPart) -> DiffPart:
    hunks = [
        each | Hunk(old=each["new"], new=each["old"], old_at=each["new_at"], new_at=each["old_at"])
        for each in part["hunks"]
    ]
    action, blobs = _OPPOSITES.get(part["action"], part["action"]), part.get("blobs")
    turned = DiffPart(file=_source(part), action=action, hunks=hunks)
    turned["blobs"] = {"old": blobs["new"], "new": blobs["old"]} if blobs else {}
    return turned | DiffPart(renamed_from=part["file"]) if action == "rename" else turned


def _folded(chain: list[DiffPart]) -> list[DiffPart]:
    first, last = chain[0], chain[-1]
    hunks, is_added = _replayed(chain), first["action"] == "add"
    if last["action"] == "delete":
        return [] if is_added else [DiffPart(file=_source(first), action="delete", hunks=hunks)]
    part = DiffPart(file=last["file"], action="add" if is_added else "change", hunks=hunks)
    if not is_added and _source(first) != last["file"]:
        part |= DiffPart(action="rename", renamed_from=_source(first))
    blobs = [blobs for each in chain if (blobs := each.get("blobs"))]
    follow = all(a["new"] == b["old"] for a, b in itertools.pairwise(blobs))
    if follow and len(blobs) == len(chain):
        part["blobs"] = {"old": blobs[0]["old"], "new": blobs[-1]["new"]}
    return [part] if hunks or part["action"] != "change" else []


def _replayed(chain: list[DiffPart]) -> list[Hunk]:
    """Apply each diff to a file of unknown lines, which become known where a hunk shows them."""
    original: list[Line] = []
    current: list[Line] = []
    is_whole = chain[0]["action"] == "add"
    unrelated = BadInput(
        f"the diffs of {chain[-1]['file']} do not follow on from each other; pass --against "
        "SOURCE to apply them there, or make a patch of each"
    )
    for hunk in (hunk for part in chain for hunk in reversed(part["hunks"])):
        start, end = hunk["old_at"], hunk["old_at"] + len(hunk["old"])
        if end > (len(current) if is_whole else _MOST_LINES):
            raise unrelated
        unknown = range(len(original), len(original) + end - len(current))
        original += unknown
        current += unknown
        for line, text in zip(current[start:end], hunk["old"], strict=True):
            if isinstance(line, int):
                original[line] = text
            elif line != text:
                raise unrelated
        current[start:end] = hunk["new"]
    sections = {each["old_at"]: each.get("section", "") for each in chain[0]["hunks"]}
    return [
        Hunk(old=old, new=new, old_at=old_at, new_at=new_at, section=sections.get(old_at, ""))
        for (old_at, old), (new_at, new) in zip(_runs(original), _runs(current), strict=True)
        if old != new
    ]


def _runs(lines: list[Line]) -> Iterator[tuple[int, list[str]]]:
    """Yield the start and the text of each stretch between two unknown lines."""
    unknown = [at for at, line in enumerate(lines) if isinstance(line, int)]
    for above, below in itertools.pairwise([-1, *unknown, len(lines)]):
        yield above + 1, list(map(str, lines[above + 1 : below]))


def _lines(part: DiffPart) -> Iterator[str]:
    old, new, action = _source(part), part["file"], part["action"]
    yield f"diff --git a/{old} b/{new}\n"
    if action in _OPPOSITES:
        yield f"{'new' if action == 'add' else 'deleted'} file mode 100644\n"
    if action == "rename":
        yield f"rename from {old}\nrename to {new}\n"
    if blobs := part.get("blobs"):
        yield f"index {blobs['old']}..{blobs['new']}\n"
    if part["hunks"]:
        yield "--- /dev/null\n" if action == "add" else f"--- a/{old}\n"
        yield "+++ /dev/null\n" if action == "delete" else f"+++ b/{new}\n"
    for hunk in part["hunks"]:
        sides = ((hunk["old_at"], len(hunk["old"])), (hunk["new_at"], len(hunk["new"])))
        before, after = (f"{at + bool(size)},{size}" for at, size in sides)
        yield f"@@ -{before} +{after} @@ {hunk.get('section', '')}".rstrip() + "\n"
        yield from _marked(hunk["old"], hunk["new"])


def _marked(old: list[str], new: list[str]) -> Iterator[str]:
    # A hunk with no context at one end is tied to that end of the file, so the ends go first.
    head = old[:1] if old[:1] == new[:1] else []
    old, new = old[len(head) :], new[len(head) :]
    tail = old[-1:] if old[-1:] == new[-1:] else []
    old, new = old[: len(old) - len(tail)], new[: len(new) - len(tail)]
    yield from (f" {line}" for line in head)
    for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        yield from (f"{' ' if kind == 'equal' else '-'}{line}" for line in old[a:b])
        yield from (f"+{line}" for line in new[c:d] if kind != "equal")
    yield from (f" {line}" for line in tail)


def _source(part: DiffPart) -> str:
    return part.get("renamed_from") or part["file"]
