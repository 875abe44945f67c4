"""Read a pasted shell snippet: quotes, continued lines and variables. Nothing is run."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vllm_images.errors import BadInput

_WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\{[^}]*\}|\$\([^)]*\)|[^\s'"\\;&|<>])+"""
_TOKEN = re.compile(
    rf"""(?:[ \t]|\\\n)+|\#[^\n]*|(?P<redirect>(?:[0-9]|&)?[<>]+&?[ \t]*{_WORD})"""
    rf"""|(?P<end>[\n;&|]+)|(?P<word>{_WORD})""",
    re.DOTALL,
)
_PIECE = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|(?P<bare>(?:\\.|\$\{[^}]*\}|[^'"\\])+)""",
    re.DOTALL,
)
_SPECIAL = re.compile(
    r"\\(?P<escaped>.)|\$\{(?P<braced>\w+)(?::?[-=](?P<default>[^}]*))?\}|\$(?P<plain>\w+)|(?P<other>\$[({@*']|`)",
    re.DOTALL,
)


class Word(NamedTuple):
    text: str  # as typed
    line: int

    def error(self, cause: str) -> BadInput:
        return BadInput(f"--from-command, line {self.line}: {cause}")

    def expand(self, variables: Mapping[str, str]) -> list[str]:
        """Return the resulting words, as an unquoted variable splits at spaces in a shell."""
        if bare := re.fullmatch(r"\$\{?(\w+)\}?", self.text):
            return self._substitute(bare[0], variables, quoted=False).split()
        return [self.value(variables)]

    def value(self, variables: Mapping[str, str]) -> str:
        return "".join(
            piece["single"]
            if piece["single"] is not None
            else self._substitute(piece["bare"] or piece["double"], variables, not piece["bare"])
            for piece in _PIECE.finditer(self.text)
        )

    def _substitute(self, text: str, variables: Mapping[str, str], quoted: bool) -> str:
        def replace(match: re.Match[str]) -> str:
            if escaped := match["escaped"]:
                is_kept = quoted and escaped not in '$`"\\\n'
                return match[0] if is_kept else escaped.strip("\n")
            if match["other"]:
                raise self.error(f"only a shell can work out {self.text}; put its value in")
            name = match["braced"] or match["plain"]
            if match["default"] is not None and not variables.get(name):
                return Word(match["default"], self.line).value(variables)
            if name not in variables:
                raise self.error(f"${name} has no value here; put {name}=... on a line above")
            return variables[name]

        return _SPECIAL.sub(replace, text)


def commands(text: str) -> Iterator[list[Word]]:
    text = re.sub(r"\\[ \t]+\n", "\\\\\n", re.sub(r"\r\n?", "\n", text).replace("\u00a0", " "))
    text = re.sub(r"(?m)^\$ ", "", text.lstrip("\ufeff"))  # a copied prompt
    words: list[Word] = []
    at = 0
    while at < len(text):
        token, here = _TOKEN.match(text, at), Word("", text.count("\n", 0, at) + 1)
        if token is None:
            raise here.error("a quote is not closed")
        if token["word"] and token["word"][0] in "“”‘’–—":
            raise here.error(f"{token['word']} starts with a curly quote or a long dash; retype it")
        if token["word"]:
            words.append(here._replace(text=token["word"]))
        elif token["end"] and words:
            yield words
            words = []
        at = token.end()
    if words:
        yield words
