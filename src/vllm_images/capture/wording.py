"""Keep long lists and commands short enough for a note."""

import shlex
from collections.abc import Iterable, Sequence

_SHOWN = 8
_WIDTH = 100


def listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - _SHOWN} more" if len(unique) > _SHOWN else ""
    return ", ".join(unique[:_SHOWN]) + more


def quoted(argv: Sequence[str]) -> str:
    """Return a command's first words, each whole so that a secret in it can still be hidden."""
    count = 1
    while count < len(argv) and len(shlex.join(argv[:count])) < _WIDTH:
        count += 1
    return f"`{shlex.join(argv[:count])}{' ...' * (count < len(argv))}`"
