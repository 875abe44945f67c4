"""The `vllm serve` command that someone has today -> a recipe's values."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

from vllm_images.authoring.shell import Word, commands
from vllm_images.errors import BadInput
from vllm_images.runtime import argv
from vllm_images.runtime.secrecy import is_secret

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SECRET_VARIABLES = {"hf-token": "HF_TOKEN", "api-key": "VLLM_API_KEY"}


def recipe_values(text: str) -> tuple[dict[str, Any], list[str]]:
    """`env`, `serve` and `run`, and notes on what was left out."""
    variables: dict[str, str] = {}
    exported: list[str] = []
    notes: list[str] = []
    serve = None
    for words in commands(text):
        if serve is not None and words[0].text.startswith("-"):
            raise words[0].error(
                f"{words[0].text} starts a new command; does the line above lack its \\ ?"
            )
        start = _serve_start(words) if serve is None else None
        leading = words[:start] if start else words
        if (
            start
            or all(_ASSIGNMENT.match(each.text) for each in words)
            or words[0].text == "export"
        ):
            # Assignments in front of a command do not reach its own arguments.
            arguments = _expand(words[start:], variables) if start else []
            if serve is None:
                _assign(
                    leading, variables, exported, export=bool(start) or words[0].text == "export"
                )
            serve = arguments if start else serve
        else:
            notes.append(f"left out line {words[0].line}, which runs {words[0].text}")
    if serve is None:
        raise BadInput("--from-command: there is no `vllm serve` in it")
    return _values(serve, {name: variables.get(name, "") for name in exported}, notes), notes


def _serve_start(words: list[Word]) -> int | None:
    """Where the server's own arguments begin."""
    for at, (word, after) in enumerate(itertools.pairwise(words)):
        is_serve = word.text.rpartition("/")[2] == "vllm" and after.text == "serve"
        if is_serve or (word.text == "-m" and after.text.endswith(".api_server")):
            return at + 2
    return None


def _assign(
    words: list[Word], variables: dict[str, str], exported: list[str], export: bool
) -> None:
    for word in words:
        if assignment := _ASSIGNMENT.match(word.text):
            name = assignment[1]
            # A secret's value is never needed, and is often a variable that is not here.
            value = "" if is_secret(name) else word._replace(text=assignment[2]).value(variables)
            variables[name] = value
            exported += [name] * export
        elif words[0].text == "export" and word.text in variables:
            exported.append(word.text)


def _expand(words: list[Word], variables: Mapping[str, str]) -> list[str]:
    arguments: list[str] = []
    for word in words:
        flag, equals, _ = word.text.partition("=")
        if equals and flag.startswith("--") and is_secret(flag):
            arguments += [flag, "secret"]
        elif (
            arguments
            and arguments[-1].startswith("--")
            and is_secret(arguments[-1])
            and word.text[0] != "-"
        ):
            arguments.append("secret")
        else:
            arguments += word.expand(variables)
    return arguments


def _values(arguments: list[str], env: dict[str, str], notes: list[str]) -> dict[str, Any]:
    try:
        model, flags = argv.override("", {}, arguments)
    except argv.UsageError as error:
        raise BadInput(f"--from-command: {error}") from None
    if "config" in flags:
        raise BadInput("--from-command: leave out --config, then paste its keys under serve.args")
    if not model:
        raise BadInput("--from-command: the command names no model")
    secret_flags = [name for name in flags if is_secret(name) and not isinstance(flags[name], bool)]
    secrets = [name for name in env if is_secret(name)]
    secrets += [
        _SECRET_VARIABLES.get(name, name.upper().replace("-", "_")) for name in secret_flags
    ]
    notes += [
        f"{name} is a secret: it is passed by name at run time, not stored" for name in secrets
    ]
    args = {name: _unpacked(value) for name, value in flags.items() if name not in secret_flags}
    speculative = args.pop(argv.SPECULATIVE, None)
    values = {
        "env": {name: value for name, value in env.items() if name not in secrets},
        "serve": _filled({"model": model, "args": args, "speculative": speculative}),
        "run": secrets and {"secrets": list(dict.fromkeys(["HF_TOKEN", "VLLM_API_KEY", *secrets]))},
    }
    return _filled(values)


def _unpacked(value: Any) -> Any:
    """JSON objects and numbers as YAML's own, where that gives the same argument back."""
    parsed = argv.json_or_text(value) if isinstance(value, str) else value
    is_number = type(parsed) in (int, float) and json.dumps(parsed) == value
    return parsed if isinstance(parsed, dict) or is_number else value


def _filled(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}
