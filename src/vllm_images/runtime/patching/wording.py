"""Say which parts of a drifted patch fail, and which are there already."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from posixpath import basename

from .drift import Drift, HunksDrift
from .model import DiffPart

MAY_HAVE_LANDED = (
    "Every line that the patch adds is already there, so upstream may have the fix in another "
    "form. If it has, add a `fixed_when` to the patch, or remove the patch."
)
_HINTS = 8  # for each patch; one with more failures needs writing anew, not resolving
_NEAREST = "; nearest:"
_PARTICULAR = re.compile(r"[-+ @]|hunk \d+ of ")  # starts a hint's line, or a hunk's


def of_changes(paths: Sequence[str], there: Collection[int], drifts: Mapping[int, Drift]) -> str:
    """Word the edits or files of a patch, which `there` and `drifts` number from 1."""
    if not drifts:
        listed = ", ".join(f"change {number} ({paths[number - 1]})" for number in there)
        return f"only {len(there)} of {len(paths)} are there: {listed}"
    said = ((f"change {number} of {len(paths)}: {each}", each) for number, each in drifts.items())
    return "\n".join(_with_hints(said))


def of_diff(parts: Sequence[DiffPart], there: Collection[int], drifts: Mapping[int, Drift]) -> str:
    """Word a diff hunk by hunk. `there` and `drifts` number its files from 1."""
    failing: list[tuple[str, list[int]]] = []
    present: list[str] = []
    said: list[tuple[str, Drift]] = []
    count_there = 0
    for number, part in enumerate(parts, 1):
        drift, every = drifts.get(number), list(range(1, len(part["hunks"]) + 1))
        found = every if number in there else []
        if isinstance(drift, HunksDrift):
            found = drift.there
            failing.append((part["file"], list(drift.faults)))
            said += [(f"{_title(part, n)}: the file {e.fault}", e) for n, e in drift.faults.items()]
        elif drift:
            failing.append((part["file"], every))
            said.append((str(drift), drift))
        count_there += len(found)
        present += [f"{_title(part, each)}: already there" for each in found]
        if number in there and not every:
            present.append(f"{part['file']} already has this change")
    summary = _summary(sum(len(part["hunks"]) for part in parts), failing, count_there)
    return "\n".join([*summary, *_with_hints(said), *present])


def gist(detail: str) -> str:
    """Return a drifted patch's detail as one line, without its hints and single hunks."""
    lines = detail.replace(MAY_HAVE_LANDED, "upstream may have the fix").split("\n")
    kept = (line for line in lines if line and not _PARTICULAR.match(line))
    return "; ".join(line.removesuffix(_NEAREST) for line in kept)


def _summary(total: int, failing: Sequence[tuple[str, list[int]]], there: int) -> list[str]:
    failed = sum(len(numbers) for _, numbers in failing)
    if failed == total:
        return [f"all {total} hunks fail" if total > 1 else "its one hunk fails"] if total else []
    names = [basename(path) for path, _ in failing]
    which = "; ".join(
        f"{name if names.count(name) == 1 else path} {_ranges(numbers)}"
        for name, (path, numbers) in zip(names, failing, strict=True)
        if numbers
    )
    clauses = [f"{failed} of {total} hunks {'fails' if failed == 1 else 'fail'}"]
    clauses[0] += f" ({which})" if which else ""
    if there:
        clauses.append(f"{there} {'is' if there == 1 else 'are'} already there")
    if rest := total - failed - there:
        clauses.append(f"{rest} would apply")
    return [", ".join(clauses)]


def _ranges(numbers: Iterable[int]) -> str:
    grouped = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = ([str(number) for _, number in run] for _, run in grouped)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)


def _title(part: DiffPart, number: int) -> str:
    hunk = part["hunks"][number - 1]
    section = hunk.get("section", "").partition("(")[0].rstrip(": ")
    place = f"line {hunk['old_at'] + 1}" + (f", {section}" if section else "")
    return f"hunk {number} of {part['file']} ({place})"


def _with_hints(said: Iterable[tuple[str, Drift]]) -> Iterator[str]:
    wanted = 0
    for line, drift in said:
        wanted += drift.hint is not None
        if drift.hint is None or wanted > _HINTS:
            yield line
        elif hint := drift.hint():
            yield f"{line}{_NEAREST}\n{hint}"
        else:
            yield f"{line}, and has no similar code"
    if wanted > _HINTS:
        yield f"  (the nearest source is shown for the first {_HINTS} only)"
