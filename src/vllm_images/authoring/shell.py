"""Read a pasted shell snippet: quotes, continued lines and variables. Nothing is run."""

from __future__ import annotations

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
_PLACEHOLDER = re.compile(r"<(?! )[^<>\n;&]+(?<! )>|< [\w -]+ >")
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\$\{[^}]*\}|\$\([^)]*\)"""
# A branch, a loop or a function.
_OPENING = re.compile(
    r"(?:^|\b(?:then|do|else) )(?:if|for|while|until|case|select)\b|(?<![^ )])\{(?!\S)"
)
_CLOSING = re.compile(r"^(?:fi|done|esac|\})(?!\S)")


class Word(NamedTuple):
    text: str  # as typed
    line: int

    def error(self, cause: str) -> BadInput:
        return BadInput(f"--from-command, line {self.line}: {cause}")

    def expand(self, variables: Variables) -> list[str]:
        """Return the resulting words, as an unquoted variable splits at spaces in a shell."""
        if bare := re.fullmatch(r"\$\{?(\w+)\}?", self.text):
            return self._substitute(bare[0], variables, quoted=False).split()
        return [self.value(variables)]

    def value(self, variables: Variables) -> str:
        return "".join(
            piece["single"]
            if piece["single"] is not None
            else self._substitute(piece["bare"] or piece["double"], variables, not piece["bare"])
            for piece in _PIECE.finditer(self.text)
        )

    def _substitute(self, text: str, variables: Variables, quoted: bool) -> str:
        def replace(match: re.Match[str]) -> str:
            if escaped := match["escaped"]:
                is_kept = quoted and escaped not in '$`"\\\n'
                return match[0] if is_kept else escaped.strip("\n")
            if match["other"]:
                raise self.error(f"only a shell can work out {self.text}; put its value in")
            name = match["braced"] or match["plain"]
            if isinstance(doubt := variables.get(name), Word):
                cause = f"only a shell can tell what ${name} is after line {doubt.line}"
                raise self.error(f"{cause}; put its value in")
            if match["default"] is not None and not variables.get(name):
                return Word(match["default"], self.line).value(variables)
            if name not in variables:
                raise self.error(f"${name} has no value here; put {name}=... on a line above")
            return str(variables[name])

        return _SPECIAL.sub(replace, text)


Variables = Mapping[str, str | Word]  # a word in place of a value is where it became uncertain


class Command(NamedTuple):
    words: list[Word]
    after: str  # the operator that joins it to the command before, such as &&
    is_nested: bool


def commands(text: str) -> Iterator[Command]:
    words: list[Word] = []
    before, depth, subshells = "", 0, 0
    for word, end in _tokens(text):
        if word:
            words.append(word)
        elif words:
            bare = " ".join(re.sub(_QUOTED, "x", each.text) for each in words)
            opened = len(_OPENING.findall(bare))
            subshells += bare.startswith("(")
            yield Command(words, before, depth + opened + subshells > 0)
            subshells -= subshells > 0 and bare.endswith(")")
            depth = max(depth + opened - len(_CLOSING.findall(bare)), 0)
            words, before = [], end.strip()


def _tokens(text: str) -> Iterator[tuple[Word | None, str]]:
    """Yield each word, or else the text that ends a command."""
    text = re.sub(r"\\[ \t]+\n", "\\\\\n", re.sub(r"\r\n?", "\n", text).replace("\u00a0", " "))
    text, at = re.sub(r"(?m)^\$ ", "", text.lstrip("\ufeff")) + "\n", 0  # without a copied prompt
    while at < len(text):
        token, here = _TOKEN.match(text, at), Word("", text.count("\n", 0, at) + 1)
        if token is None:
            raise here.error("a quote is not closed")
        if token["word"] and token["word"][0] in "“”‘’–—":
            raise here.error(f"{token['word']} starts with a curly quote or a long dash; retype it")
        if token["redirect"] and (placeholder := _PLACEHOLDER.match(text, at)):
            raise here.error(f"{placeholder[0]} is a placeholder; put its value in")
        if token["redirect"] and re.match(r"<<(?!<)", token[0]):
            raise here.error("only a shell can read a here-document; give just the command")
        if token["redirect"] and re.search(r"[<>]\s*--?[A-Za-z]", token[0]):
            raise here.error(
                f"a shell would take `{token[0]}` for a redirection, and lose the flag"
            )
        if token["word"] or token["end"]:
            yield here._replace(text=token["word"]) if token["word"] else None, token["end"] or ""
        at = token.end()
