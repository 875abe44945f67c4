"""Turn the serve command that someone has today into a recipe's values."""

import itertools
import json
import re
from typing import Any

from vllm_images.authoring.docker_command import DockerCommand, read_docker_run
from vllm_images.authoring.shell import Command, Word, commands
from vllm_images.errors import BadInput
from vllm_images.runtime.serving import overrides
from vllm_images.runtime.serving.argv import SPECULATIVE, UsageError, json_or_text
from vllm_images.runtime.serving.secrecy import holds_credential, is_secret

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SECRET_VARIABLES = {"hf-token": "HF_TOKEN", "api-key": "VLLM_API_KEY"}


def recipe_values(text: str) -> tuple[dict[str, Any], list[str]]:
    """Return the recipe's keys as far as the text has them, and notes on what was left out."""
    script = _Script()
    for command in commands(text):
        script.read(command)
    if script.found is None:
        raise BadInput("--from-command: there is no `vllm serve` or `docker run` in it")
    values, notes = _with_docker(script.found)
    return values, script.notes + notes + path_notes(values)


def command_values(argv: list[str], env: dict[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Return the recipe's keys and notes for a server's words and variables.

    The words start with `vllm serve` or `python -m` of the server. Secrets become names.
    """
    model, flags = _model_and_flags(argv[_serve_start(argv) or 0 :])
    hidden = [name for name in flags if is_secret(name) and not isinstance(flags[name], bool)]
    secrets = [name for name, value in env.items() if is_secret(name) or holds_credential(value)]
    secrets += [_SECRET_VARIABLES.get(name, name.upper().replace("-", "_")) for name in hidden]
    args = {name: _unpacked(value) for name, value in flags.items() if name not in hidden}
    speculative = args.pop(SPECULATIVE, None)
    values = {
        "env": {name: value for name, value in env.items() if name not in secrets},
        "serve": _filled({"model": model, "args": args, "speculative": speculative}),
        "run": secrets and {"secrets": [*dict.fromkeys([*_SECRET_VARIABLES.values(), *secrets])]},
    }
    return _filled(values), [
        f"{name} is a secret: it is passed by name at run time, not stored"
        for name in dict.fromkeys(secrets)
    ]


def path_notes(values: dict[str, Any]) -> list[str]:
    """Return a note for each flag that names a path, unless the recipe mounts something."""
    serve, mounts = values["serve"], values.get("run", {}).get("mounts")
    return [
        f"--{name} names a path, which must exist in the container: see run.mounts"
        for name, value in {"model": serve["model"], **serve.get("args", {})}.items()
        if str(value).startswith(("./", "../", "~/", "/")) and not mounts
    ]


class _Script:
    def __init__(self) -> None:
        self.variables: dict[str, str | Word] = {}
        self.chained: dict[str, Word] = {}  # set only if the commands before them in a chain pass
        self.has_run = False  # whether the chain holds a command that may fail
        self.exported: list[str] = []
        self.notes: list[str] = []
        self.found: DockerCommand | None = None

    def read(self, command: Command) -> None:
        words = command.words
        first, texts = words[0], [word.text for word in words]
        if command.after != "&&":
            self.variables |= self.chained
            self.chained, self.has_run = {}, False
        is_certain = not command.is_nested and command.after != "||"
        if self.found and first.text.startswith("-"):
            raise first.error(
                f"{first.text} starts a new command; does the line above lack its \\ ?"
            )
        docker, serve = _after(texts, ("docker", "podman"), "run"), _serve_start(texts)
        if self.found is None and (start := docker or serve):
            if not is_certain:
                raise first.error("only a shell can tell whether this command runs; give just it")
            # Assignments in front of a command do not reach its own arguments.
            arguments = self.expand(words[start:])
            self.assign(words[:start], export=True)
            env: dict[str, str | None] = {
                name: first._replace(text=f"${name}").value(self.variables)
                for name in self.exported
            }
            self.found = read_docker_run(arguments) if docker else DockerCommand("", arguments, env)
        elif (
            self.found is None
            and is_certain
            and (first.text == "export" or all(map(_ASSIGNMENT.match, texts)))
        ):
            self.assign(words, export=first.text == "export")
            self.chained |= dict.fromkeys(_names_set(texts), first) if self.has_run else {}
        else:
            self.variables |= dict.fromkeys(names := _names_set(texts), first)
            self.exported += names if "export" in texts else []
            self.has_run = True
            self.notes.append(f"left out line {first.line}, which runs {first.text}")

    def assign(self, words: list[Word], export: bool) -> None:
        for word in words:
            name, equals, value = word.text.partition("=")
            if equals and name.endswith("+"):
                self.variables[name[:-1]] = word
            if name not in self.variables and re.search(
                rf"\$\{{?{re.escape(name)}(\}}|\b(?!:?[-=]))", value
            ):
                self.notes.append(
                    f"left out {name}, which adds to the base's; do that in a serve.source script"
                )
                continue
            if equals and name.isidentifier():
                # A secret's value is never needed, and is often a variable that is not here.
                self.variables[name] = (
                    "" if is_secret(name) else word._replace(text=value).value(self.variables)
                )
            if export and name in self.variables:
                self.exported.append(name)

    def expand(self, words: list[Word]) -> list[str]:
        arguments: list[str] = []
        for word in words:
            secret = re.match(r"[\"']?((?:--env=)?[\w-]+)=", word.text)
            follows = arguments and arguments[-1].startswith("--") and "=" not in arguments[-1]
            if secret and is_secret(secret[1]):
                arguments.append(f"{secret[1]}=secret")
            elif follows and is_secret(arguments[-1]) and word.text[0] != "-":
                arguments.append("secret")
            else:
                arguments += word.expand(self.variables)
        return arguments


def _names_set(texts: list[str]) -> list[str]:
    """Return the variables that a command may set or unset."""
    assigned = (re.match(r"[({]*([A-Za-z_]\w*)(\[.*\])?\+?=", text) for text in texts)
    is_listing = {"unset", "read", "for", "select", "getopts"} & set(texts[:2])
    listed = [text for text in texts if text.isidentifier()] if is_listing else []
    if texts[0] == "let" or texts[0].startswith("(("):
        listed = re.findall(r"[A-Za-z_]\w*", " ".join(texts))
    return [*(match[1] for match in assigned if match), *listed]


def _after(texts: list[str], programs: tuple[str, ...], word: str) -> int | None:
    for at, (program, following) in enumerate(itertools.pairwise(texts)):
        if program.rpartition("/")[2] in programs and following.endswith(word):
            return at + 2
    return None


def _serve_start(texts: list[str]) -> int | None:
    """Return the place where the server's own arguments begin."""
    programs = ("vllm", "vllm.entrypoints.cli.main")
    return _after(texts, programs, "serve") or _after(texts, ("-m",), ".api_server")


def _model_and_flags(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    try:
        served = overrides.Command("", {}, arguments[arguments[:1] == ["serve"] :])
    except UsageError as error:
        raise BadInput(str(error)) from None
    if "config" in served.flags:
        raise BadInput("leave out --config, then paste its keys under serve.args")
    if not served.model or served.model in ("bash", "sh", "/bin/bash"):
        raise BadInput("the command names no model")
    return served.model, served.flags


def _with_docker(command: DockerCommand) -> tuple[dict[str, Any], list[str]]:
    by_name = [name for name, value in command.env.items() if value is None and not is_secret(name)]
    env = {name: value or "" for name, value in command.env.items() if name not in by_name}
    try:
        values, notes = command_values(command.arguments, env)
    except BadInput as error:
        raise BadInput(f"--from-command: {error}") from None
    run = command.run | values.get("run", {}) | _filled({"host_env": by_name})
    notes += [f"left out Docker's {option}" for option in command.left_out]
    return _filled({"base": command.base, **values, "run": run}), notes


def _unpacked(value: Any) -> Any:
    """Turn JSON objects and numbers into YAML's own, where that gives the same argument back."""
    parsed = json_or_text(value) if isinstance(value, str) else value
    is_number = type(parsed) in (int, float) and json.dumps(parsed) == value
    return parsed if isinstance(parsed, dict) or is_number else value


def _filled(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}
