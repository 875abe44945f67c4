"""Write shell text in which users' words stay text."""

import shlex
from collections.abc import Iterable

from vllm_images.deploy.service import Expansion

MASTER = Expansion('"${MASTER_ADDR:?the address of rank 0}"')


def quoted(word: str) -> str:
    return word if isinstance(word, Expansion) else shlex.quote(word)


def command(lines: Iterable[Iterable[str]]) -> str:
    """Return one command, continued over a line for each group of words."""
    return " \\\n  ".join(" ".join(map(quoted, line)) for line in lines)


def in_home(path: str) -> Expansion:
    """Leave a leading ~ to the shell of the machine on which the text is run."""
    return Expansion(f'"$HOME"{shlex.quote(path[1:])}')
