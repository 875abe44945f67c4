"""Judge real hunks between vLLM releases where the truth is known.

`python -m tests.support.hunt 0.24.0 0.25.0 ...` tries every hunk between each release and the next.
"""

import collections
import itertools
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tests.standins import wheels
from tests.support.trees import MemoryTree, diff, edits
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.tree import split_lines

PATH = "vllm/a.txt"  # one hunk of several need not compile
_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+\d+(,\d+)? @@(.*)")


class Case(NamedTuple):
    file: list[str]  # as the earlier release has it
    text: str  # the hunk as git wrote it, as the diff's only one
    name: str


def real_hunks(older, newer):
    folders = [wheels.source("vllm", each) / "vllm" for each in (older, newer)]
    command = ["git", "diff", "--no-index", "--no-renames", "--diff-filter=M", *folders]
    text = subprocess.run(command, capture_output=True).stdout.decode(errors="replace")
    for part in re.split(r"(?m)^diff --git ", text)[1:]:
        path = Path(part.split()[0][1:])
        if path.suffix == ".py" and "\n\\ No newline" not in part and "\r" not in part:
            file = split_lines(path.read_text())
            for hunk in re.split(r"(?m)^(?=@@ -)", part)[1:] if file else ():
                header = _HEADER.match(hunk)
                alone = f"{header[0].partition('+')[0]}+{header[1]}{header[2] or ''} @@{header[3]}"
                yield Case(file, alone + hunk[header.end() :], f"{path}:{header[1]}")


def situations(file, hunk, chance):
    """Yield a name, a file, and whether the hunk's own place in it has the fix."""
    old, new, at = hunk["old"], hunk["new"], hunk["old_at"]
    above, below = file[:at], file[at + len(old) :]
    shift = [f"# shifted {n}\n" for n in range(chance.randint(1, 30))] * bool(above)

    def reworded(lines, choices):
        chosen = chance.choice(choices)
        return [
            f"{line.rstrip()}  # new\n" if n == chosen else line for n, line in enumerate(lines)
        ]

    def twin(lines):
        return ["\n", "class Twin:\n", *lines, "# end of the twin\n"]

    yield "as it was", file, False
    yield "fixed", above + new + below, True
    yield "moved", shift + file, False
    yield "moved and fixed", shift + above + new + below, True
    context = [n for n, line in enumerate(old) if line.strip() and line in new]
    deleted = [n for n, line in enumerate(old) if line.strip() and line not in new]
    for kind, choices in (("context", context), ("deleted line", deleted)):
        if choices:
            changed = shift + above + reworded(old, choices) + below
            yield f"{kind} reworded", changed, False
            yield f"{kind} reworded, fixed twin", changed + twin(new), False
            yield f"{kind} reworded, unfixed twin", changed + twin(old), False
    yield "moved, fixed twin", shift + file + twin(new), False
    yield "moved, unfixed twin", shift + file + twin(old), False


def forms(case):
    """Yield the hunk as git writes it, as `diff -u` does, and as edits with and without context."""
    names = f"--- a/{PATH}\n+++ b/{PATH}\n"
    bare = re.sub(r"(?<= @@).*", "", case.text, count=1)
    yield "git", diff(names + case.text), names + case.text
    yield "plain", diff(names + bare), names + bare
    lines = split_lines(case.text)[1:]
    changed = [n for n, line in enumerate(lines) if line[0] != " "]
    for name, kept in (("edit", lines), ("edit with context below", lines[changed[0] :])):
        find, replace = ("".join(x[1:] for x in kept if x[0] != mark) for mark in "+-")
        patch = edits((find, replace), file=PATH)
        # Only an edit that works where it was written is one that somebody has.
        if find and replace.strip() and state(patch, case.file).state == "needed":
            yield name, patch, None


def state(patch, lines):
    return judge(patch, MemoryTree({PATH: "".join(lines)}))


def git_apply(text, lines, folder):
    (folder / PATH).write_text("".join(lines))
    done = subprocess.run(["git", "apply"], input=text.encode(), cwd=folder, capture_output=True)
    return None if done.returncode else (folder / PATH).read_bytes()


def hunt(cases):
    """Return the count of each form's states in each situation, and the wrong verdicts."""
    counts, wrong = collections.defaultdict(collections.Counter), []
    # The nearest source only words the message.
    no_message = mock.patch("vllm_images.runtime.patching.edits.nearest_source", lambda *_: "")
    with tempfile.TemporaryDirectory() as scratch, no_message:
        (Path(scratch) / PATH).parent.mkdir()
        for case in cases:
            patches = list(forms(case))
            (hunk,) = patches[0][1]["diff"][0]["hunks"]
            for name, lines, is_fixed in situations(case.file, hunk, random.Random(case.text)):
                by_git = "not asked yet"
                for form, patch, text in patches:
                    verdict = state(patch, lines)
                    counts[name, form][verdict.state] += 1
                    is_wrong = verdict.state == "present" and not is_fixed
                    is_wrong |= "may have the fix" in verdict.detail and "fixed twin" in name
                    if verdict.state == "needed" and text:
                        if by_git == "not asked yet":
                            by_git = git_apply(text, lines, Path(scratch))
                        is_wrong |= verdict.changes[PATH] != by_git
                    if is_wrong:
                        wrong.append(f"{case.name}: {form}, {name}: {verdict.state}")
    return counts, wrong


if __name__ == "__main__":
    found = [case for pair in itertools.pairwise(sys.argv[1:]) for case in real_hunks(*pair)]
    counts, wrong = hunt(found)
    for (situation, form), states in sorted(counts.items()):
        print(f"{situation:36} {form:24} {dict(states)}")
    print(*wrong, f"{len(found)} hunks, {len(wrong)} wrong verdicts", sep="\n")
    sys.exit(bool(wrong))
