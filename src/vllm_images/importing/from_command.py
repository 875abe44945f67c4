"""Turn the serve command that someone has today into a recipe's values."""

import json
import os
import re
from pathlib import Path
from typing import Any

from vllm_images.catalog.flag_view import Flags
from vllm_images.catalog.text import plain_text, read_text
from vllm_images.errors import BadInput
from vllm_images.importing.docker_command import DockerCommand
from vllm_images.importing.pasted_script import PastedScript, serve_start
from vllm_images.importing.shell import USE_SCRIPT, Word, commands
from vllm_images.importing.spark_recipe import SparkRecipe, is_spark_recipe
from vllm_images.runtime.serving import overrides
from vllm_images.runtime.serving.argv import SPECULATIVE, UsageError, json_or_text
from vllm_images.runtime.serving.secrecy import is_secret, is_secret_variable

_SECRET_VARIABLES = {"hf-token": "HF_TOKEN", "api-key": "VLLM_API_KEY"}


def recipe_values(text: str, base: str | None = None) -> tuple[dict[str, Any], list[str]]:
    """Return the recipe's keys as far as the text has them, and notes on what was left out.

    The text is a command, a spark-vllm-docker recipe, or the path of a file that holds either.
    """
    script, spark, (text, _) = PastedScript(), spark_of(text), _read(text)
    for command in spark.commands() if spark else commands(text):
        script.read(command)
    if script.found is None:
        cause = "there is no `vllm serve` or `docker run` in it"
        cause += f"; if another script or a function starts vLLM, {USE_SCRIPT}"
        raise spark.error("command", cause) if spark else BadInput(f"--from-command: {cause}")
    values, notes = _with_docker(script.found, script.start)
    values, more = spark.completed(values, base) if spark else (values, [])
    return values, script.notes + notes + more + _ray_notes(values, text) + path_notes(values)


def spark_of(typed: str) -> SparkRecipe | None:
    text, path = _read(typed)
    return SparkRecipe(text, path) if is_spark_recipe(text) else None


def _read(typed: str) -> tuple[str, Path | None]:
    if os.path.exists(typed):
        return read_text(Path(typed)), Path(typed)
    if re.fullmatch(r"[^\s=]*[./][^\s=]*", typed):
        raise BadInput(f"--from-command: there is no file {typed}")
    return plain_text(os.fsencode(typed), Path("--from-command")), None


def command_values(argv: list[str], env: dict[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Return the recipe's keys and notes for a server's words and variables.

    The words start with `vllm serve` or `python -m` of the server. Secrets become names.
    """
    model, flags = _model_and_flags(argv[serve_start(argv) or 0 :])
    hidden = [name for name in flags if is_secret(name) and not isinstance(flags[name], bool)]
    secrets = [name for name, value in env.items() if is_secret_variable(name, value)]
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


def _ray_notes(values: dict[str, Any], text: str) -> list[str]:
    args = values["serve"].get("args", {})
    if not Flags(args).uses_ray and not re.search(r"(?m)^[^#\n]*\bray start", text):
        return []
    return [
        "the command uses Ray, but Ray clusters are out of scope, and `run` starts none; for "
        "several nodes, set run.nodes and leave out the flag that chooses Ray"
    ]


def _model_and_flags(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    try:
        served = overrides.Command("", {}, arguments[arguments[:1] == ["serve"] :])
    except UsageError as error:
        raise BadInput(str(error)) from None
    if "config" in served.flags:
        raise BadInput("leave out --config, then paste its keys under serve.args")
    if served.model in ("bash", "sh", "/bin/bash"):
        raise BadInput(
            f"the command names no model, but a shell; give what it runs, or {USE_SCRIPT}"
        )
    if not served.model:
        raise BadInput("the command names no model")
    return served.model, served.flags


def _with_docker(command: DockerCommand, start: Word) -> tuple[dict[str, Any], list[str]]:
    by_name = [name for name, value in command.env.items() if value is None and not is_secret(name)]
    env = {name: value or "" for name, value in command.env.items() if name not in by_name}
    try:
        values, notes = command_values(command.arguments, env)
    except BadInput as error:
        raise start.error(str(error)) from None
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
