"""Take the launcher's arguments apart. The host reads them in the same way."""

from __future__ import annotations

from . import profiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

PRINT_COMMAND = "--print-command"


class Arguments:
    def __init__(
        self, typed: Sequence[str], has_server: bool, is_program: Callable[[str], object]
    ) -> None:
        """`is_program` tells whether a first word names one."""
        self.only_prints = PRINT_COMMAND in typed
        self.profile: str | None = None
        self.words = words = [each for each in typed if each != PRINT_COMMAND]  # less the profile
        if has_server:
            # A program keeps a --profile that follows its name, as `vllm bench serve` has its own.
            self.profile, self.words = profiles.split(words, only_leading=True)
            if not names_program(self.words, has_server, is_program):
                self.profile, self.words = profiles.split(words)
        self.names_program = names_program(self.words, has_server, is_program)


def names_program(words: list[str], has_server: bool, is_program: Callable[[str], object]) -> bool:
    first = words[0] if words else "-"
    serves = has_server and overrides(words) != words
    return not serves and not first.startswith("-") and bool(is_program(first))


def overrides(words: list[str]) -> list[str]:
    """Return the words for `vllm serve`, without that command itself."""
    while words[:1] == ["serve"] or (words[1:2] == ["serve"] and _is_vllm(words[0])):
        words = words[1:]
    return words


def may_be_program(word: str) -> bool:
    """Guess where the image's PATH cannot be searched. Most models have a / in their name."""
    return "/" not in word or "bin/" in word or word.endswith((".sh", ".py"))


def _is_vllm(word: str) -> bool:
    return word.rpartition("/")[2] == "vllm"
