"""Name sources briefly, and neighbouring releases as one range."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

Successors = Mapping[str, str]  # by a release's label, that of the very next one on its index


def runs(
    labels: Iterable[str], successors: Successors, value: Callable[[str], object] = lambda _: None
) -> list[tuple[str, ...]]:
    """Group the labels, in order, so that each run is releases with no gap and equal values."""
    found: list[list[str]] = []
    for label in labels:
        last = found[-1][-1] if found else ""
        if successors.get(last) == label and value(last) == value(label):
            found[-1].append(label)
        else:
            found.append([label])
    return list(map(tuple, found))


def title(run: Sequence[str]) -> str:
    first = run[0].removeprefix("vllm==")
    return f"{first} to {run[-1].partition('==')[2]}" if len(run) > 1 else first


def split_title(text: str) -> tuple[str, str]:
    """Return a range's title as two lines. Any other title has an empty second line."""
    found = re.fullmatch(r"((?:[\w.-]+==)?\d\S*) (to \d\S*)", text)
    return (found[1], found[2]) if found else (text, "")
