"""Judge the patches of a finished image, in which scripts and other steps have had their turn."""

import re
from collections.abc import Sequence

from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.patches.stack import blame, refused
from vllm_images.runtime.patching.model import RecordedPatch, Verdict
from vllm_images.runtime.patching.tree import Overlay, Tree, split_lines, to_bytes, to_text


def recorded_errors(
    entries: Sequence[RecordedPatch], built: Tree, reader: CachedReader
) -> list[Verdict]:
    """Return a verdict for each of these recorded patches that added what cannot resolve."""
    # The base is not what the patches met: `install` and a template's steps came between.
    unpatched, verdicts = Overlay(built), list[Verdict]()
    for entry in reversed(entries):
        changes = {path: unpatched.read(path) for path in entry["files"]}
        verdicts.insert(0, Verdict(entry["name"], "needed", changes=changes))
        diffs = re.split(r"(?m)^diff --git .*\n", entry["diff"])[1:]
        for path, diff in zip(entry["files"], diffs, strict=True):
            unpatched.changes[path] = _undone(changes[path], diff)
    blamed = blame(verdicts, unpatched, reader)
    return [refused(each, blamed[each.name]) for each in verdicts if each.name in blamed]


def _undone(content: bytes | None, diff: str) -> bytes | None:
    """Return a file as it was before the record's own diff of it, whose line numbers are exact."""
    if diff.startswith("new file"):
        return None
    lines = split_lines(to_text(content or b""))
    hunks = re.findall(r"(?m)^@@ \S+ \+(\d+)(?:,(\d+))? @@.*\n((?:[-+ \\].*\n)*)", diff)
    for start, length, body in reversed(hunks):
        first = int(start) - (length != "0")
        old = [line[1:] for line in split_lines(body) if line[0] in "- "]
        lines[first : first + int(length or 1)] = old
    return to_bytes("".join(lines))
