"""Read what an official image holds from its Dockerfiles, without building them."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::([-+])((?:[^{}]|\{\w+\})*))?\})")
_WITH_A_VALUE = re.compile(r"-[rce]|--(extra-index.*|index-.*|override|no-binary|root|python)")
Instruction = tuple[str, str]


@dataclass
class Described:
    env: dict[str, str] = field(default_factory=lambda: {"PATH": _USUAL_PATH})
    arguments: dict[str, str] = field(default_factory=dict)  # the defaults of every ARG
    workdir: str = "/"
    entrypoint: list[str] | None = None
    examples: str = ""  # the folder to which vLLM's examples are copied
    commands: list[str] = field(default_factory=list)  # of RUN and COPY

    def requirement_files(self) -> list[str]:
        found = re.findall(r"(?<![\w-])requirements/[\w/-]+\.txt", " ".join(self.commands))
        return list(dict.fromkeys(found))

    def named_packages(self) -> Iterator[Requirement]:
        """Yield what its commands install by name from the usual index."""
        for command in re.findall(r"pip install ([^&;|(]+)", "\n;".join(self.commands)):
            words = [] if " --index-url" in f" {command}" else command.split()
            for before, word in zip(["", *words], words, strict=False):
                if not (_WITH_A_VALUE.fullmatch(before) or re.search(r"[/@]|^-|\.txt", word)):
                    with suppress(InvalidRequirement):
                        yield Requirement(word.strip("\"'"))


def describe(stages: Sequence[tuple[Path, str]], given: Mapping[str, str]) -> Described:
    """Follow a stage of each file, the lowest first. `given` holds build arguments."""
    image = Described()
    for path, target in stages:
        instructions = _instructions(path.read_text())
        for name, text in instructions:
            if name == "ARG" and "=" in text:
                key, _, value = text.partition("=")
                default = _expanded((shlex.split(value, True) or [""])[0], image.arguments)
                image.arguments.setdefault(key, given.get(key, default))
        for name, text in _stage(instructions, target):
            _follow(image, name, text)
    return image


def _instructions(dockerfile: str) -> list[Instruction]:
    joined = re.sub(r"(?m)^\s*#.*\n", "", dockerfile).replace("\\\n", " ")
    return re.findall(r"(?m)^([A-Z]+) +(.*)", joined)


def _stage(instructions: Sequence[Instruction], target: str) -> list[Instruction]:
    """Return the instructions of a stage and its ancestors. A stage with no name is called ""."""
    stages: dict[str, list[Instruction]] = {}
    current: list[Instruction] = []
    for name, text in instructions:
        if name == "FROM":
            parent, _, own = text.partition(" AS ")
            current = stages[own.strip()] = list(stages.get(parent, []))
        else:
            current.append((name, text))
    return stages[target]


def _follow(image: Described, name: str, text: str) -> None:
    known = image.arguments | image.env
    if name == "ENV":
        words = shlex.split(text)
        pairs = [each.split("=", 1) for each in words] if "=" in words[0] else [words[:2]]
        image.env |= {key: _expanded(value, known) for key, value in pairs}
    elif name == "WORKDIR":
        image.workdir = posixpath.join(image.workdir, _expanded(text, known))
    elif name == "ENTRYPOINT":
        image.entrypoint = json.loads(text)
    elif name in ("RUN", "COPY"):
        # A shell's own variables stay, so that no half of a name is taken for a package.
        text = _VARIABLE.sub(lambda found: _expanded(found[0], known) or found[0], text)
        image.commands.append(text)
        if name == "COPY" and (copied := re.search(r"(?:^|[ /])examples (\S+)$", text)):
            image.examples = posixpath.join(image.workdir, copied[1])


def _expanded(text: str, known: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        own, other = known.get(found[1] or found[2], ""), _expanded(found[4] or "", known)
        return (own and other) if found[3] == "+" else own or other

    return _VARIABLE.sub(value, text)
