"""Merge three texts by lines. Git does it, so that the result is git's own."""

import difflib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from vllm_images import git
from vllm_images.patchwork.merging.markers import MergedText, clash
from vllm_images.runtime.patching.tree import split_lines, to_bytes, to_text

BOTH_CHANGED = "upstream and the patch both changed these lines"


def merge_lines(old: str, upstream: str, patched: str, reason: str = BOTH_CHANGED) -> MergedText:
    if old == upstream:
        return MergedText(patched)
    if patched in (old, upstream):
        return MergedText(upstream)
    if not old:  # git would make one conflict of the two whole files
        return MergedText("".join(_two_way(split_lines(upstream), split_lines(patched), reason)))
    texts = {"upstream": upstream, "old": old, "patched": patched}
    # Longer than any line of the texts that looks like a marker.
    size = 8 + max(map(len, re.findall(r"(?m)^[<|=>]+", "\n".join(texts.values()))), default=0)
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in texts.items():
            Path(scratch, name).write_bytes(to_bytes(text))

        def run(*options: str) -> tuple[int, str]:
            arguments = ("merge-file", "--stdout", f"--marker-size={size}", *options, *texts)
            done = git.run(*arguments, cwd=Path(scratch), allowed=range(128))
            return done.returncode, to_text(done.stdout)

        _, marked = run("--diff3")
        block = re.compile(
            rf"(?ms)^<{{{size}}} upstream\r?\n(.*?)^\|{{{size}}} old\r?\n(.*?)"
            rf"^={{{size}}}\r?\n(.*?)^>{{{size}}} patched\r?\n"
        )
        # With --diff3, git keeps a conflict whose sides came out the same by different edits.
        if any(each[1] == each[3] for each in block.finditer(marked)):
            conflicts, text = run()
            if not conflicts:
                return MergedText(text)

    def held(found: re.Match[str]) -> str:
        is_agreed = found[1] == found[3] and found.end() < len(marked)  # git ends the last line
        return found[1] if is_agreed else clash(found[2], found[1], found[3], reason)

    return MergedText(block.sub(held, marked))


def _two_way(upstream: list[str], patched: list[str], reason: str) -> Iterator[str]:
    for change, *ends in difflib.SequenceMatcher(None, upstream, patched).get_opcodes():
        theirs, ours = "".join(upstream[slice(*ends[:2])]), "".join(patched[slice(*ends[2:])])
        yield theirs if change == "equal" else clash("", theirs, ours, reason)
