"""Read what a shell script does to the environment, as far as its text says. Nothing is run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from posixpath import basename, dirname, join, normpath

from .filesystem import Filesystem, read_text
from .interpreter import SEARCH_VARIABLES

UNKNOWN = "\0"  # stands for text that only running the script would give
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_EXPANSION = re.compile(r"\$(\w+)|\$\{(\w+)(?::?([-+])((?:[^{}]|\{\w+\})*))?\}")
_KEYWORDS = ("then", "do", "else", "{", "(", "!")
OPAQUE = ("eval", "conda", "mamba", "micromamba", "uv", "poetry", "pixi", "module", "pyenv")
_SERVES = re.compile(r"(?!echo |printf )(.*[ /])?(vllm serve\b|-m vllm\b)", re.DOTALL)
_REDIRECTION = re.compile(r"\d?>&[\d-]|&(?=>)")  # whose & joins no commands
_MAX_SOURCED = 40


@dataclass
class Shell:
    filesystem: Filesystem
    env: dict[str, str]
    parts: list[str] = field(default_factory=list)  # what a loop over a `.d` folder sources
    exports_all: bool = False
    own: dict[str, str] = field(default_factory=dict)  # variables that are not exported
    sourced: list[str] = field(default_factory=list)
    is_sure: bool = True  # of the variables that decide where Python imports from

    def run(self, text: str, arguments: list[str]) -> list[str]:
        """Follow a script as if every branch were taken, and return the command that serves."""
        commands: list[list[str]] = []
        depth = 0
        for joined_by, words in _commands(text):
            while words and words[0] in _KEYWORDS:
                words = words[1:]
            depth += words[:1] in (["if"], ["case"], ["for"], ["while"], ["until"])
            depth -= words[:1] in (["fi"], ["esac"], ["done"])
            before = self._search()
            command = self._do([part for word in words for part in self._expand(word, arguments)])
            if self._search() != before and (depth or joined_by == "||"):
                self.is_sure = False
            commands += [command] if command else []
        serving = {found[0]: each for each in commands if (found := _SERVES.match(" ".join(each)))}
        self.is_sure &= len(serving) < 2 and UNKNOWN not in "".join(self._search())
        replacing = [each for each in commands if each[0] == "exec"]
        return (list(serving.values()) or replacing or commands or [[]])[-1]

    def _do(self, words: list[str]) -> list[str]:
        """Act on one command, and return it if it starts a program."""
        verb, operands = words[0] if words else "", words[1:]
        if verb in ("export", "declare") or all(map(_ASSIGNMENT.match, words)):
            for name, equals, value in (word.partition("=") for word in words):
                exports = verb in ("export", "declare") or self.exports_all
                place = self.env if exports or name in self.env else self.own
                if equals or name in self.own:
                    place[name] = value if equals else self.own[name]
        elif verb == "set":
            options = re.sub(r"o allexport", "a", " ".join(operands))
            for sign in re.findall(r"(?<!\S)([-+])[a-z]*a", options):
                self.exports_all = sign == "-"
        elif verb == "unset":
            gone = set(operands) - {"HOME"}  # Python finds that again in /etc/passwd
            self.env = {name: value for name, value in self.env.items() if name not in gone}
        elif verb == "cd" and operands:
            self.env["PWD"] = normpath(join(self.env.get("PWD", "/"), operands[-1]))
        elif verb in ("source", ".") and operands:
            self._source(join(self.env.get("PWD", "/"), operands[0]))
        elif verb not in ("fi", "esac", "done", "}", ")", "exit", "wait"):
            self.is_sure &= not {basename(word) for word in words[:2]} & set(OPAQUE)
            return words
        return []

    def _source(self, path: str) -> None:
        if self.parts and (UNKNOWN in path or not self.filesystem.is_file(path)):
            parts, self.parts = self.parts, []
            for part in parts:
                self._source(part)
            return
        self.sourced.append(path)
        if self.filesystem.is_file(join(dirname(dirname(path)), "pyvenv.cfg")):  # its activate
            self.env["PATH"] = f"{dirname(path)}:{self.env.get('PATH', '')}"
        elif UNKNOWN in path or len(self.sourced) > _MAX_SOURCED or basename(path) == "activate":
            self.is_sure = False
        elif self.filesystem.is_file(path):
            self.run(read_text(self.filesystem, path), [])
        else:
            self.is_sure = False

    def _expand(self, word: str, arguments: list[str]) -> list[str]:
        if word in ("$@", "${@}", "$*"):
            return arguments

        def value(match: re.Match[str]) -> str:
            found = (self.own | self.env).get(match[1] or match[2], "")
            if match[3] and bool(found) == (match[3] == "+"):
                return _EXPANSION.sub(value, match[4])
            return UNKNOWN if (match[1] or match[2]).isdigit() else found

        return [re.sub(r"[$`].*", UNKNOWN, _EXPANSION.sub(value, word))]

    def _search(self) -> list[str]:
        return [self.env.get(name, "") for name in (*SEARCH_VARIABLES, "PWD")]


def _commands(text: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each command's words, with the operator that comes before it."""
    for line in text.replace("\\\n", "").splitlines():
        code = _REDIRECTION.sub("", re.sub(r"(^|\s)#.*", "", line))
        reader = shlex.shlex(code, posix=True, punctuation_chars=";&|")
        reader.whitespace_split, reader.commenters = True, ""
        try:
            tokens = [*reader, ";"]
        except ValueError:  # a quote that goes on in the next line
            tokens = [*line.split()[:1], *(f"{each}`" for each in line.split()[1:]), ";"]
        before, start = "", 0
        for at, token in enumerate(tokens):
            if re.fullmatch("[;&|]+", token):
                yield before, tokens[start:at]
                before, start = token, at + 1
