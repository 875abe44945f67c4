"""Rebase real changes between vLLM releases, and judge each result without the merge's own code.

`python -m tests.support.history 200 0.31.0 0.32.0 0.33.0 0.34.0` tries 200 cases of each kind.
"""

import collections
import functools
import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.standins import wheels
from tests.support.answers import fault, has_code_change, is_one_change, parsed
from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.python.outline import make_outline
from vllm_images.patchwork.merging.carry import carry
from vllm_images.runtime.patching.tree import Overlay, Tree, split_lines, to_bytes, to_text
from vllm_images.sources.wheel import Wheel

COLUMNS = (
    *("cases", "git carried", "git fixed", "git wrong", "carried", "fixed", "conflicts", "wrong"),
    *("past git", "refused", "other bytes", "exact answer known"),
)
_CONTEXT = 6  # edits this near each other are one hunk of a diff


class Edit(NamedTuple):
    first: int
    end: int
    lines: list[str]


class Case(NamedTuple):
    name: str
    ancestor: Tree
    path: str
    patched: str
    onto: Tree
    answer: dict[str, str] | None  # the files of the one right result, where that is known


@functools.cache
def release(version):
    folder = wheels.source("vllm", version)
    walked = os.walk(folder / "vllm")
    names = [f"{os.path.relpath(top, folder)}/{each}" for top, _, files in walked for each in files]
    return Wheel(names, functools.cache(lambda name: (folder / name).read_bytes()))


def text_of(tree, path):
    return to_text(tree.read(path) or b"")


def git(*arguments, **texts):
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in texts.items():
            Path(scratch, name).write_bytes(to_bytes(text))
        done = subprocess.run(["git", *arguments, *texts], cwd=scratch, capture_output=True)
    return done.returncode, to_text(done.stdout)


@functools.lru_cache(2000)
def edits(old, new):
    """Return the difference by another algorithm than the one that git merges with."""
    lines, found = split_lines(new), []
    _, text = git("diff", "--no-index", "--histogram", "-U0", old=old, new=new)
    for numbers in re.findall(r"(?m)^@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@", text):
        at, length, new_at, new_length = (int(each or 1) for each in numbers)
        first = at - bool(length)
        found.append(Edit(first, first + length, lines[new_at - 1 : new_at - 1 + new_length]))
    return found


def applied(text, chosen):
    lines = split_lines(text)
    for first, end, new in reversed(chosen):
        lines[first:end] = new
    return "".join(lines)


def a_hunk(found, chance):
    hunks = []
    for edit in found:
        if hunks and edit.first - hunks[-1][-1].end <= _CONTEXT:
            hunks[-1].append(edit)
        else:
            hunks.append([edit])
    return chance.choice(hunks)


@functools.cache
def changed_files(older, newer):
    old, new = release(older), release(newer)
    shared = sorted(each for each in old.names & new.names if each.endswith(".py"))
    return [each for each in shared if old.read(each) != new.read(each)]


def shared_out(name, old, path, new, new_path, found, chosen):
    """Give the patch the chosen edits and upstream the rest, so the newer file is the answer."""
    before = text_of(old, path)
    others = applied(before, [each for each in found if not any(each is x for x in chosen)])
    patched, onto = applied(before, chosen), Overlay(new, {new_path: to_bytes(others)})
    if is_one_change((before, patched), (others, text_of(new, new_path))):
        return Case(name, old, path, patched, onto, {new_path: text_of(new, new_path)})
    return None


def is_code(lines):
    return any(each.strip()[:1] not in ("", "#") for each in lines)


def depth(line):
    return len(line) - len(line.lstrip())


def cut_in_two(versions, chance, is_insertion):
    older, newer = chance.choice(list(itertools.pairwise(versions)))
    old, new, path = release(older), release(newer), chance.choice(changed_files(older, newer))
    before = text_of(old, path)
    found = edits(before, text_of(new, path))
    first, end, lines = found[at := chance.randrange(len(found))]
    if is_insertion != (first == end):
        return None
    cut = chance.randint(first, end)
    new_cut = cut - first if end - first == len(lines) else chance.randint(0, len(lines))
    halves = [Edit(first, cut, lines[:new_cut]), Edit(cut, end, lines[new_cut:])]
    if not all(is_code(split_lines(before)[x.first : x.end] + x.lines) for x in halves):
        return None
    # The second half must not be the rest of a block, or of a definition, that the first opens.
    above, below = ([x for x in each.lines if is_code([x])] for each in halves)
    if above and below and (depth(below[0]) > min(map(depth, above)) or "@" in above[-1]):
        return None
    found = [*found[:at], *halves, *found[at + 1 :]]
    name = f"{older} {path}:{first + 1} onto {newer}"
    return shared_out(name, old, path, new, path, found, [chance.choice(halves)])


def neighbours(versions, chance):
    """One run of changed lines is cut in two, and the patch is one half."""
    return cut_in_two(versions, chance, is_insertion=False)


def one_place(versions, chance):
    """One run of added lines is cut in two, so both sides insert at one place."""
    return cut_in_two(versions, chance, is_insertion=True)


@functools.cache
def renamed_files(older, newer):
    folders = [wheels.source("vllm", each) for each in (older, newer)]
    options = ["--no-index", "--name-status", "-M", "-l0", "--diff-filter=R"]
    listed = git("diff", *options, *(f"{each}/vllm" for each in folders))[1]
    pairs = (each.split("\t")[1:] for each in listed.splitlines() if each.endswith(".py"))
    return [tuple(map(os.path.relpath, pair, folders)) for pair in pairs]


def moved_file(versions, chance):
    """Git says that the file was renamed, and the patch is one hunk of its difference."""
    pairs = itertools.pairwise(versions)
    older, newer, path, new_path = chance.choice(
        [(*x, *y) for x in pairs for y in renamed_files(*x)]
    )
    old, new = release(older), release(newer)
    if found := edits(text_of(old, path), text_of(new, new_path)):
        chosen = a_hunk(found, chance)
        name = f"{older} {path}:{chosen[0].first + 1} onto {newer}"
        return shared_out(name, old, path, new, new_path, found, chosen)
    return None


@functools.cache
def top_names(version):
    found, tree = collections.defaultdict(list), release(version)
    for path in sorted(each for each in tree.names if each.endswith(".py")):
        for name in re.findall(r"\n(?:def|class) (\w+)", text_of(tree, path)):
            found[name].append(path)
    return {name: paths[0] for name, paths in found.items() if len(paths) == 1}


@functools.cache
def moved_names(older, newer):
    old, new, renamed = top_names(older), top_names(newer), renamed_files(older, newer)
    moved = ((name, old[name], new[name]) for name in old if name in new)
    return [each for each in moved if each[1] != each[2] and each[1:] not in renamed]


def moved_definition(versions, chance):
    """A function or class that each release has once changed its file. The patch is one hunk."""
    pairs = itertools.pairwise(versions)
    older, newer, name, *paths = chance.choice([(*x, *y) for x in pairs for y in moved_names(*x)])
    trees, pieces = (release(older), release(newer)), []
    for tree, path in zip(trees, paths, strict=True):
        text = text_of(tree, path)
        nodes = [each for each in parsed(text).body if getattr(each, "name", "") == name]
        if not nodes:
            return None
        lines, first, end = split_lines(text), nodes[0].lineno - 1, nodes[0].end_lineno
        pieces.append(["".join(each) for each in (lines[:first], lines[first:end], lines[end:])])
    (above, old, below), (new_above, new, new_below) = pieces
    if not (found := edits(old, new)):
        return None
    chosen = a_hunk(found, chance)
    patched = above + applied(old, chosen) + below
    others = new_above + applied(old, [each for each in found if each not in chosen]) + new_below
    answer = text_of(trees[1], paths[1])
    if not is_one_change((above + old + below, patched), (others, answer)):
        return None
    onto = Overlay(trees[1], {paths[1]: to_bytes(others)})
    title = f"{older} {paths[0]} {name}+{chosen[0].first} onto {newer}"
    return Case(title, trees[0], paths[0], patched, onto, {paths[1]: answer})


def real(older, newer, target, chance):
    """One hunk of the change between two releases goes onto a third, as that was released."""
    old, onto, path = release(older), release(target), chance.choice(changed_files(older, newer))
    before = text_of(old, path)
    chosen = a_hunk(edits(before, text_of(release(newer), path)), chance)
    patched = applied(before, chosen)
    first, end = chosen[0].first, chosen[-1].end
    # Nobody rebases a patch that applies as it is, or that is present as it is.
    for text in (before, patched):
        lines = split_lines(text)
        hunk = lines[max(first - 3, 0) : end + 3 + len(lines) - len(split_lines(before))]
        if "".join(hunk) in text_of(onto, path):
            return None
    if not has_code_change(before, patched):
        return None
    theirs = edits(before, text_of(onto, path))
    both = sorted(chosen + [each for each in theirs if each not in chosen])
    is_apart = all(a.end <= b.first and a.first < b.end for a, b in itertools.pairwise(both))
    answer = {path: applied(before, both)} if is_apart and onto.read(path) else None
    return Case(f"{older} {path}:{first + 1} onto {target}", old, path, patched, onto, answer)


def in_order(versions, chance):
    at = chance.randrange(len(versions) - 2)
    return versions[at], versions[at + 1], chance.choice(versions[at + 2 :])


def forwards(versions, chance):
    """A change goes onto a later release, which took it and may have built on it."""
    case = real(*in_order(versions, chance), chance)
    return case and case._replace(answer=None)


def undone(versions, chance):
    """The reverse of a change goes onto a later release."""
    older, newer, target = in_order(versions, chance)
    return real(newer, older, target, chance)


def backwards(versions, chance):
    """A change goes onto an earlier release."""
    newer, older, target = in_order(versions[::-1], chance)
    return real(older, newer, target, chance)


KINDS = (neighbours, one_place, moved_file, moved_definition, forwards, undone, backwards)


def cases(kind, versions, count):
    """Yield different cases of one kind, fewer if the releases hold no more."""
    chance, seen, misses = random.Random(1), set(), 0
    while len(seen) < count and misses < 300:
        case = kind(versions, chance)
        if case and (case.name, hash(case.patched)) not in seen:
            seen.add((case.name, hash(case.patched)))
            misses = 0
            yield case
        misses += 1


def by_git(case):
    """Return what `git merge-file` changes, or None for a conflict."""
    upstream = text_of(case.onto, case.path)
    texts = {"upstream": upstream, "old": text_of(case.ancestor, case.path), "new": case.patched}
    conflicts, text = git("merge-file", "--stdout", **texts)
    if conflicts or case.onto.read(case.path) is None:
        return None
    return {} if text == upstream else {case.path: to_bytes(text)}


def measure(found, engine=carry, watch=lambda *_: None):
    """Return the counts of COLUMNS, and a line for each wrong result."""
    counts, wrong = collections.Counter(), []
    reader = CachedReader(functools.lru_cache(512)(make_outline))
    for case in found:
        changes = {case.path: to_bytes(case.patched)}
        done = engine(case.ancestor, changes, case.onto, ("new", "old", "patch"), reader)
        ours, gits = None if done.conflicts else done.changes, by_git(case)
        named = re.findall(r"vllm/[\w/]+\.py", " ".join(done.notes))
        problem = ours is not None and fault(case, ours, named)
        marks = {
            "cases": True,
            "git carried": gits,
            "git fixed": gits == {},
            "git wrong": gits is not None and (problem if gits == ours else fault(case, gits)),
            "carried": ours,
            "fixed": ours == {},
            "conflicts": ours is None,
            "wrong": problem,
            "past git": ours is not None and gits is None,
            "refused": ours is None and gits is not None,
            "other bytes": None not in (ours, gits) and ours != gits,
            "exact answer known": ours is not None and case.answer,
        }
        counts.update(column for column, holds in marks.items() if holds)
        wrong += [f"{case.name}: {problem}"] if problem else []
        watch(case, done, marks)
    return counts, wrong


if __name__ == "__main__":
    count, *versions = sys.argv[1:]
    print("kind", *COLUMNS, sep=" | ")
    faults = []
    for kind in KINDS:
        counts, wrong = measure(cases(kind, versions, int(count)))
        print(kind.__name__, *(counts[each] for each in COLUMNS), sep=" | ", flush=True)
        faults += wrong
    print(*faults, f"{len(faults)} wrong results", sep="\n")
    sys.exit(bool(faults))
