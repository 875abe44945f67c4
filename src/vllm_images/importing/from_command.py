"""Turn the serve command that someone has today into a recipe's values."""

import json
import os
import re
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images.catalog.flag_view import Flags
from vllm_images.catalog.recipe_schema import Run
from vllm_images.catalog.text import plain_text, read_text
from vllm_images.errors import BadInput
from vllm_images.importing.compose import read_compose
from vllm_images.importing.docker_command import DockerCommand
from vllm_images.importing.formats import Format, format_of
from vllm_images.importing.interpolation import SECRET
from vllm_images.importing.kubernetes import read_kubernetes
from vllm_images.importing.pasted_script import PastedScript, serve_start
from vllm_images.importing.shell import USE_SCRIPT, commands
from vllm_images.importing.spark_recipe import SparkRecipe
from vllm_images.importing.starting import Started, started
from vllm_images.progress import Remark
from vllm_images.runtime.patching.tree import to_text
from vllm_images.runtime.serving import overrides
from vllm_images.runtime.serving.argv import SPECULATIVE, UsageError, json_or_text, split_arguments
from vllm_images.runtime.serving.secrecy import is_secret, is_secret_variable

_NUMBER = re.compile(r"port|max-.*|.*-(size|utilization)")
_PASTED = Path("--from-command")
_SECRET_VARIABLES = {"hf-token": "HF_TOKEN", "api-key": "VLLM_API_KEY"}


class Given(NamedTuple):
    """This is what --from-command was given: a text, or a file that holds one."""

    text: str
    path: Path | None
    format: Format

    @classmethod
    def read(cls, typed: str) -> "Given":
        path = Path(typed) if os.path.exists(typed) else None
        if not path and re.fullmatch(r"[^\s=]*[./][^\s=]*", typed):
            raise BadInput(f"--from-command: there is no file {typed}")
        text = read_text(path) if path else plain_text(os.fsencode(typed), _PASTED)
        return cls(text, path, format_of(text, path))


def read_container(
    given: Given, service: str | None = None, variables: Mapping[str, str] | None = None
) -> tuple[DockerCommand, SparkRecipe | None]:
    """Return the container that the text starts, and the Spark recipe if that is what it is."""
    text, path = textwrap.dedent(given.text), given.path or _PASTED
    if given.format == "compose":
        return read_compose(text, path, service, variables or {}), None
    if given.format == "kubernetes":
        return read_kubernetes(text, path, service), None
    if service is not None:
        raise BadInput("--service works only with a Compose file or a Kubernetes manifest")
    spark = SparkRecipe(given.text, given.path) if given.format == "spark" else None
    script = PastedScript(path.parent)
    for command in spark.commands() if spark else commands(given.text):
        script.read(command)
    if (found := script.found) is None:
        cause = "the input has no `vllm serve` or `docker run` command"
        cause += f"; if another script or a function starts vLLM, {USE_SCRIPT}"
        raise spark.error("command", cause) if spark else BadInput(f"--from-command: {cause}")
    found.where, found.notes = f"--from-command, line {script.start.line}", script.notes
    found.uses_ray = re.search(r"(?m)^[^#\n]*\bray start", text) is not None
    return found, spark


def plain_start(container: DockerCommand, laid: Mapping[str, bytes]) -> Started | None:
    """Return the server, unless only running the container's command can show it."""
    return started(container.words, container.known_env, lambda p: to_text(laid.get(p, b"")))


def plain_values(container: DockerCommand, start: Started) -> tuple[dict[str, Any], list[Remark]]:
    """Return the recipe's keys for a container that mounts no code, and notes on the rest."""
    try:
        if empty := lacking_values(start.arguments):
            raise BadInput(f"{', '.join(empty)} has no value; is a variable empty?")
        words = ["vllm", "serve", *start.arguments]
        values, said = command_values(words, container.known_env | start.env)
    except (BadInput, UsageError) as error:
        raise container.error(str(error)) from None
    values, notes = with_host(values, container)
    return values, [*notes, *map(Remark.note, [*said, *path_notes(values)])]


def with_host(
    values: dict[str, Any], container: DockerCommand, scripts: str = ""
) -> tuple[dict[str, Any], list[Remark]]:
    """Add the container's base and what it needs of its host. `scripts` are those that it ran."""
    served = json.dumps(values["serve"])
    if SECRET in served:
        raise container.error(
            "a flag contains the value of a secret variable, which must not be baked into an "
            "image; take that flag out"
        )
    env = values.get("env", {})
    by_name = [name for name, value in container.env.items() if value is None]
    secrets = [*filter(is_secret, by_name), *(name for name in env if SECRET in env[name])]
    values = values | {"env": {name: env[name] for name in env if name not in secrets}}
    values = passing(values, secrets, [name for name in by_name if name not in secrets])
    notes, mounts = [*container.notes, *_ray_notes(values, container)], []
    for bind in container.binds.values():
        is_cache = re.search(r"huggingface(/hub)?/?(:|$)", str(bind))
        if is_cache and not re.search(rf'["=]{re.escape(bind.path)}["/\\]', served):
            notes.append(f"left out the mount {bind}, as `run` mounts the model cache itself")
        else:
            mounts.append(str(bind))
    if any(bind.is_local and str(bind) in mounts for bind in container.binds.values()):
        notes.append(
            "run.mounts in the new recipe names folders of this machine; change them before you "
            "run it on another host"
        )
    notes += [
        f"left out Docker's {option}, as a recipe has no key for it"
        for option in dict.fromkeys(container.left_out)
    ]
    run = _filled(container.run | {"mounts": mounts}) | values.get("run", {})
    read = re.findall(r"\$\{?(\w+)", " ".join([*container.words, scripts]))
    frozen = [
        f"the command reads {name}, which was not set, so the recipe has the result for an unset "
        f"{name}. Setting it at the start no longer changes the flags; use a profile for that"
        for name in by_name
        if name in read and name not in secrets
    ]
    said = [*map(Remark.warning, [*container.warnings, *frozen]), *map(Remark.note, notes)]
    return _filled({"base": container.base, **values, "run": run}), said


def passing(values: dict[str, Any], secrets: list[str], of_host: list[str]) -> dict[str, Any]:
    """Return the values with these variables passed by name."""
    run = dict(values.get("run", {}))
    for key, names in (("secrets", secrets), ("host_env", of_host)):
        usual = run.get(key, getattr(Run(), key))
        run |= {key: list(dict.fromkeys([*usual, *names]))} if names else {}
    return _filled(values | {"run": run})


def lacking_values(arguments: list[str]) -> list[str]:
    """Return the flags that must have a number and have none, as after an empty variable."""
    flags = split_arguments(arguments)[1]
    return [f.spelling for f in flags if not any(f.values) and _NUMBER.fullmatch(f.name)]


def has_model(arguments: list[str]) -> bool:
    """Tell whether a server's words name a model, or a file that may."""
    with suppress(UsageError):
        model, flags = split_arguments(arguments)
        return bool(model) or any(flag.name in ("model", "config") for flag in flags)
    return True  # so that the error is reported where they are read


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
        f"{name} is a secret, so the recipe does not store its value; export it where you start "
        "the image"
        for name in dict.fromkeys(secrets)
    ]


def path_notes(values: dict[str, Any]) -> list[str]:
    """Return a note for each flag that names a path, unless the recipe mounts something."""
    serve, mounts = values["serve"], values.get("run", {}).get("mounts")
    return [
        f"--{name} names a path, which must exist in the container; add it under `files` or "
        "run.mounts"
        for name, value in {"model": serve["model"], **serve.get("args", {})}.items()
        if str(value).startswith(("./", "../", "~/", "/")) and not mounts
    ]


def _ray_notes(values: dict[str, Any], container: DockerCommand) -> list[str]:
    args = values["serve"].get("args", {})
    if not Flags(args).uses_ray and not container.uses_ray:
        return []
    return [
        "the command uses Ray, but `vllm-images run` starts no Ray cluster. For several nodes, "
        "set run.nodes and remove the flag that chooses Ray"
    ]


def _model_and_flags(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    try:
        served = overrides.Command("", {}, arguments[arguments[:1] == ["serve"] :])
    except UsageError as error:
        raise BadInput(str(error)) from None
    if "config" in served.flags:
        raise BadInput("leave out --config, then paste its keys under serve.args")
    if not served.model:
        raise BadInput("the command names no model; add one after `vllm serve`")
    return served.model, served.flags


def _unpacked(value: Any) -> Any:
    """Turn JSON objects and numbers into YAML's own, where that gives the same argument back."""
    parsed = json_or_text(value) if isinstance(value, str) else value
    is_number = type(parsed) in (int, float) and json.dumps(parsed) == value
    return parsed if isinstance(parsed, dict) or is_number else value


def _filled(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}
