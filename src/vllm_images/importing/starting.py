"""Find the `vllm serve` in a container's command, where that takes no running."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from posixpath import basename
from typing import NamedTuple

from vllm_images.errors import BadInput
from vllm_images.importing.pasted_script import PastedScript, serve_start
from vllm_images.importing.shell import ShellCommand, Word, commands

_SHELLS = ("sh", "bash", "dash")
_HANDS_ON = re.compile(r"(.*/)?(exec|env|tini|dumb-init|python[\d.]*)|--|-[uB]|\w+=.*", re.DOTALL)
_HARMLESS = ("set", "echo", "tee", "wait", "true", ":")
_ALL_ARGUMENTS = ('"$@"', "$@", '"${@}"', "${@}")


class Started(NamedTuple):
    arguments: list[str]  # those after `vllm serve`
    env: dict[str, str]  # that is set on the way


def started(
    words: Sequence[str], env: Mapping[str, str], read: Callable[[str], str]
) -> Started | None:
    """Return nothing if the command does more than set variables and serve.

    `read` gives a script's text by its path, or else an empty one.
    """
    start = serve_start(list(words))
    if start and all(map(_HANDS_ON.fullmatch, words[: start - 2])):
        assigned = (each.partition("=") for each in words[: start - 2])
        return Started(list(words[start:]), {k: v for k, equals, v in assigned if equals})
    program, *rest = words or [""]
    if basename(program) in _SHELLS:
        options = ""
        while rest and re.fullmatch(r"-[a-z]+|--login|pipefail", rest[0]):
            options += rest.pop(0).replace("--login", "").replace("pipefail", "")
        if not rest:
            return None
        text, arguments = (rest[0], rest[2:]) if "c" in options else (read(rest[0]), rest[1:])
    else:
        text, arguments = read(program) if "/" in program else "", rest
        text = text if re.match(r"#!.*\b(ba|da)?sh\b", text) else ""
    try:
        return _through_shell(text, arguments, env)
    except BadInput:
        return None


def _through_shell(text: str, arguments: list[str], env: Mapping[str, str]) -> Started | None:
    script = PastedScript()
    script.variables.values |= env
    for command in commands(text):
        words = [new for word in command.words for new in _with_arguments(word, arguments)]
        if words:
            script.read(ShellCommand(words, command.after, command.is_nested))
    writes = re.search(r"(?m)^[^#\n]*\b(echo|tee)\b[^\n]*(>(?!&)|-packages/)", text)
    is_plain = all(each in _HARMLESS for each in script.skipped) and not writes
    is_direct = all(map(_HANDS_ON.fullmatch, script.before))
    found = script.found
    if not (found and is_plain and is_direct) or found.base or script.is_inexact:
        return None
    # Assigning to a variable that the container has changes it, with no `export`.
    values = script.variables.values
    if not all(isinstance(values[name], str) for name in env):
        return None
    changed = {name: str(values[name]) for name in env if values[name] != env[name]}
    return Started(found.arguments, changed | {k: v or "" for k, v in found.env.items()})


def _with_arguments(word: Word, arguments: list[str]) -> list[Word]:
    if word.text not in _ALL_ARGUMENTS:
        return [word]
    return [word._replace(text=shlex.quote(each)) for each in arguments]


def other_base_note(image: str) -> str:
    return (
        f"the command was written for the image {image}; run `vllm-images check` to see whether "
        "it suits this base"
    )
