"""Fill in ${NAME:-default} and its kin, as Compose and a Dockerfile do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from vllm_images.catalog.text import read_text
from vllm_images.errors import Where
from vllm_images.runtime.serving.secrecy import is_secret_variable

SECRET = "placeholder-for-a-secret"
_START = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(:?[-+?])?|(\{))")
_ENTRY = re.compile(
    r"""[ \t]*(?:(?:export[ \t]+)?([\w.-]+)[ \t]*(?:[=:][ \t]*(?:'([^']*)'|"((?:\\.|[^"\\])*)"|"""
    r"""(.*?)))?)?[ \t]*(?:(?<![^\s'"])#.*)?(?:\n|\Z)"""
)


@dataclass
class Variables:
    values: Mapping[str, str]
    unset: list[str] = field(default_factory=list)  # that were used with no default
    used: list[str] = field(default_factory=list)

    def expand(self, text: str, where: Where) -> str:
        """A secret's value is never put in, so it cannot end up in a recipe."""
        done, at = "", 0
        while found := _START.search(text, at):
            done, at = done + text[at : found.start()], found.end()
            dollar, plain, braced, operator, broken = found.groups()
            if dollar or plain:
                done += dollar or self._value(plain, "", "", where)
                continue
            end = _closing(text, at)
            if broken or end is None or (end > at and not operator):
                raise where.error("a ${ here is not a variable; write $$ for a plain $")
            done, at = done + self._value(braced, operator or "", text[at:end], where), end + 1
        return done + text[at:]

    def _value(self, name: str, operator: str, rest: str, where: Where) -> str:
        value = self.values.get(name)
        is_set = bool(value) or (value is not None and ":" not in operator)
        if operator.endswith("+"):
            return self.expand(rest, where) if is_set else ""
        is_count = (value or rest).isdigit() and re.search(r"(^|_)(MAX|MIN|NUM)_", name)
        is_secret = is_secret_variable(name, value or "") and not is_count
        if is_secret and (is_set or not operator.endswith("-") or rest):
            return SECRET
        if is_set:
            self.used.append(name)
            return value or ""
        if operator.endswith("?"):
            raise where.error(f"{name} is not set ({rest}); give it with --env {name}=VALUE")
        self.unset += [] if operator else [name]
        return self.expand(rest, where)


def _closing(text: str, at: int) -> int | None:
    depth = 0
    for brace in re.compile(r"[{}]").finditer(text, at):
        depth += 1 if brace[0] == "{" else -1
        if depth < 0:
            return brace.start()
    return None


def read_env_file(path: Path, known: Mapping[str, str]) -> dict[str, str]:
    """Read a .env file. Its values may use `known`, and the lines above them."""
    text, at, found = read_text(path), 0, dict[str, str]()
    while at < len(text):
        where = Where(path, text.count("\n", 0, at) + 1)
        if not (entry := _ENTRY.match(text, at)):
            raise where.error("expected NAME=VALUE")
        (name, single, double, bare), at = entry.groups(), entry.end()
        if double is not None:
            bare = re.sub(r"\\(.)", lambda m: {"n": "\n", "$": "$$"}.get(m[1], m[1]), double)
        if single is not None:
            found[name] = single
        elif bare is not None:
            found[name] = Variables({**found, **known}).expand(bare, where)
        elif name in known:
            found[name] = known[name]
    return found
