"""These are the failures that a user should read about. The command line catches them once."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).resolve().parent
# A wheel holds copies of recipes/ and templates/; an editable install uses the checkout's.
BUILTIN = PACKAGE / "builtin" if (PACKAGE / "builtin").is_dir() else PACKAGE.parent.parent


class Failure(Exception):
    """A check or a build failed."""

    exit_code = 1

    @property
    def cause(self) -> str:
        """Return the first line. Any others have details or advice."""
        return str(self).partition("\n")[0]


class BadInput(Failure):
    """A file or an argument is wrong."""

    exit_code = 2


class NotFound(BadInput):
    """The image, release or file that was named does not exist."""


class WrongPlatform(BadInput):
    def __init__(self, name: str, platform: str | None, offered: Iterable[str]) -> None:
        self.offered = sorted(offered)
        listed = ", ".join(self.offered) or "none"
        super().__init__(f"{name} has no image for {platform}; it offers {listed}")


class Unreachable(Failure):
    """An engine, registry or index could not be reached, or refused."""

    exit_code = 3


class Where(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        if not self.line:  # it is an image
            return str(self.file)
        recipes = BUILTIN / "recipes"
        if self.file.is_relative_to(recipes) and not Path.cwd().is_relative_to(BUILTIN):
            return f"builtin:{self.file.relative_to(recipes).with_suffix('')}:{self.line}"
        return f"{shown(self.file)}:{self.line}"

    def error(self, cause: str) -> BadInput:
        return BadInput(f"{self}: {cause}")


def shown(path: Path) -> str:
    """Return a path as the user would type it from here."""
    return str(path).removeprefix(os.getcwd() + os.sep)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    by_lower = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name.lower(), by_lower, 1, cutoff)
    return by_lower[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    match = nearest(name, known)
    return f"; did you mean {match}?" if match else ""


def visible(text: str) -> str:
    """Spell out the characters that a terminal would obey, as the text may be a stranger's."""
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda each: ascii(each[0])[1:-1], text)
