"""Read a pasted shell snippet: quotes, continued lines and variables. Nothing is run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_images.errors import BadInput

USE_SCRIPT = "use `init --from-script`, which runs the script"
HOME = "\0HOME"  # stands for the home folder, and can be in no real argument
_TOKEN = re.compile(
    r"(?P<space>(?:[ \t]|\\\n)+|\#[^\n]*)|(?P<redirect>[0-9&]?[<>]+&?[ \t]*)|(?P<end>[\n;&|]+)|"
)
_IN_BRACES = r"(?:\$\{[^}]*\}|[^}])*"
_PIECE = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|"""
    rf"""(?P<bare>(?:\\.|\$\{{{_IN_BRACES}\}}|\$'|[^'"\\])+)""",
    re.DOTALL,
)
_SPECIAL = re.compile(
    rf"\\(?P<escaped>.)|\$\{{(?P<braced>\w+)(?:(?P<operator>:?[-=?])(?P<rest>{_IN_BRACES}))?\}}"
    r"|\$(?P<plain>\w+)|(?P<other>\$[({@*'$?!#]|`)",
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

    def needs_shell(self, cause: str, remedy: str = "replace it with its value") -> BadInput:
        return self.error(f"this needs a shell to {cause}; {remedy}, or {USE_SCRIPT}")

    def expand(self, variables: ShellVariables) -> list[str]:
        """Return the resulting words, as an unquoted variable splits at spaces in a shell."""
        if re.fullmatch(r"""\$\w+|\$\{[^'"}]*\}""", self.text):
            return self.value(variables).split()
        return [self.value(variables)]

    def value(self, variables: ShellVariables) -> str:
        return "".join(
            piece["single"]
            if piece["single"] is not None
            else self._substitute(piece["bare"] or piece["double"], variables, not piece["bare"])
            for piece in _PIECE.finditer(self.text)
        )

    def _substitute(self, text: str, variables: ShellVariables, quoted: bool) -> str:
        def replace(match: re.Match[str]) -> str:
            if escaped := match["escaped"]:
                is_kept = quoted and escaped not in '$`"\\\n'
                return match[0] if is_kept else escaped.strip("\n")
            name = match["braced"] or match["plain"]
            if match["other"] or (name[0].isdigit() and not match["operator"]):
                raise self.needs_shell(f"expand {self.text}")
            return self._look_up(name, match["operator"] or "", match["rest"], variables)

        return _SPECIAL.sub(replace, text)

    def _look_up(self, name: str, operator: str, rest: str, variables: ShellVariables) -> str:
        value = variables.values.get(name, HOME if name == "HOME" else None)
        if isinstance(value, BadInput):
            raise value
        if isinstance(value, Word):
            raise self.needs_shell(f"tell what ${name} is after line {value.line}")
        has_default = operator.endswith(("-", "="))
        is_open = value is None or (has_default and name not in variables.set_since)
        if variables.sourced and is_open and value != HOME:
            raise self.needs_shell(f"tell what ${name} is after line {variables.sourced.line}")
        if value or (value is not None and ":" not in operator):
            return value
        if has_default:
            return Word(rest, self.line).value(variables)
        said = f" ({rest})" if rest else ""
        raise self.error(f"${name} has no value here{said}; put {name}=... on a line above")


@dataclass
class ShellVariables:
    # In place of a value is the word that made it uncertain, or the error to raise if it is used.
    values: dict[str, str | Word | BadInput] = field(default_factory=dict)
    sourced: Word | None = None  # the last command that may have set any variable
    set_since: set[str] = field(default_factory=set)


class ShellCommand(NamedTuple):
    words: list[Word]
    after: str  # the operator that joins it to the command before, such as &&
    is_nested: bool


def commands(text: str, first_line: int = 1) -> Iterator[ShellCommand]:
    words: list[Word] = []
    before, depth, subshells = "", 0, 0
    for word, end in _tokens(text, first_line):
        if word:
            words.append(word)
        elif words:
            bare = " ".join(re.sub(_QUOTED, "x", each.text) for each in words)
            opened = len(_OPENING.findall(bare))
            subshells += bare.startswith("(")
            yield ShellCommand(words, before, depth + opened + subshells > 0)
            subshells -= subshells > 0 and bare.endswith(")")
            depth = max(depth + opened - len(_CLOSING.findall(bare)), 0)
            words, before = [], end.strip()


def _tokens(text: str, first_line: int) -> Iterator[tuple[Word | None, str]]:
    """Yield each word, or else the text that ends a command."""
    text = re.sub(r"\\[ \t]+\n", "\\\\\n", re.sub(r"\r\n?", "\n", text).replace("\u00a0", " "))
    text, at = re.sub(r"(?m)^\$ ", "", text) + "\n\n", 0  # without a copied prompt
    while at < len(text):
        token, here = _TOKEN.match(text, at), Word("", text.count("\n", 0, at) + first_line)
        assert token  # its last choice is empty
        if token["space"] or token["end"]:
            at = token.end()
            yield from [(None, token["end"])] if token["end"] else []
            continue
        if token["redirect"] and (placeholder := _PLACEHOLDER.match(text, at)):
            raise here.error(f"{placeholder[0]} is a placeholder; replace it with a real value")
        if re.match(r"<<(?!<)", token[0]):
            raise here.needs_shell("read a here-document", "pass only the serve command")
        end = _word_end(text, token.end(), here)
        word, at = text[at:end], end
        if word[0] in "“”‘’–—":
            raise here.error(f"{word} starts with a curly quote or a long dash; retype it")
        if not token["redirect"]:
            yield here._replace(text=word), ""
        elif re.search(r"[<>]\s*--?[A-Za-z]", word):
            raise here.error(
                f"a shell would read `{word}` as a redirection, and lose the flag; remove the < "
                "or >"
            )


def _word_end(text: str, at: int, here: Word) -> int:
    """Return where a word ends. Quotes, substitutions and arrays may nest inside it."""
    closers: list[str] = []
    while at < len(text):
        char, inside = text[at], closers[-1] if closers else ""
        if char == inside:
            closers.pop()
        elif inside == "'":
            pass
        elif char == "\\":
            at += 1
        elif not inside and char in " \t\n;&|<>":
            return at
        elif text.startswith(("$(", "${"), at):
            at += 1
            closers.append(")" if text[at] == "(" else "}")
        elif char in '`"' or (char == "'" and inside not in ('"', "}")):
            closers.append(char)
        elif char == "(" and (inside == ")" or (not inside and text[at - 1] == "=")):
            closers.append(")")
        elif char == "#" and inside == ")" and text[at - 1].isspace():
            at = text.index("\n", at)
        at += 1
    raise here.error(f"a {'bracket' if closers[0] in ')}' else 'quote'} is not closed")
