"""Turn a recorded server into a recipe's values, with no secret in them."""

import json
import posixpath
import re
import shlex
from typing import Any

import yaml

from vllm_images.capture import remarks
from vllm_images.capture.inside.protocol import HOSTNAME, RecordedServer
from vllm_images.capture.run import ScriptRun
from vllm_images.capture.wording import listed
from vllm_images.errors import BadInput, Failure
from vllm_images.importing.from_command import command_values, lacking_values, passing
from vllm_images.progress import Remark
from vllm_images.runtime.serving.argv import UsageError, flag_name, split_arguments
from vllm_images.runtime.serving.secrecy import is_secret, is_secret_key, is_secret_variable

_UNSET = "If the script needs a variable, give it with --env NAME=VALUE."
_BASHS_OWN = re.compile(r"_|PWD|OLDPWD|SHLVL|SHELLOPTS|BASHOPTS|PS4|BASH_.*")
# The server or a library of its stack reads these, even where the script does too.
_FOR_THE_SERVER = re.compile(
    r"(VLLM|HF|TRANSFORMERS|TOKENIZERS|SAFETENSORS|(PY)?TORCH\w*|TRITON|CUDA|NCCL|RCCL|HCCL|GLOO|"
    r"UCX|HIP|HSA|ROCR|ROCM|AITER|ASCEND|FLASHINFER|RAY|OMP|LD)_\w+|PATH|PYTHON\w+|TZ|LANG"
)
_FOR_THE_HOST = re.compile(r"(?i)(https?|all|no)_proxy")


def server_values(run: ScriptRun, server: RecordedServer) -> tuple[dict[str, Any], list[Remark]]:
    variables, notes = Variables(run, server), list[Remark]()
    if any(each.endswith("\r") for each in (*server["arguments"], *variables.kept.values())):
        raise BadInput("the script read a file with Windows line ends; save that with Unix ones")
    try:
        arguments = _with_config(run, server, notes)
        values, said = command_values(["vllm", "serve", *arguments], variables.kept)
    except (BadInput, UsageError) as error:
        raise unusable(run, error) from None
    if empty := _lacking_values(arguments):
        notes.append(Remark.warning(f"the script gives no value to {listed(empty)}. {_UNSET}"))
    if held := run.secrets.held_by(values["serve"]["model"]):
        raise Failure(
            f"the model's name contains {held}, and a secret must not be in an image; take it "
            "out of the name"
        )
    for key in values["serve"].keys() - {"model"}:
        values["serve"][key] = _without_secrets(run, values["serve"][key], [], notes)
    values = passing(values, variables.secrets, variables.of_host)
    if any(HOSTNAME in each for each in arguments):
        notes.append(
            Remark.warning(
                f"a flag contains {HOSTNAME}, the host name of the temporary container in which "
                "the script ran"
            )
        )
    return values, [*variables.notes, *(Remark.note(each) for each in said), *notes]


def unusable(run: ScriptRun, error: Exception) -> Failure:
    """Return the error for a server that no recipe can describe, with all that explains it."""
    ran = shlex.join(["vllm", "serve", *run.outcome["servers"][0]["arguments"]])
    what = f"the script's `vllm serve` cannot become a recipe ({error})"
    return remarks.failure(run, what, [f"It ran `{ran}`. {_UNSET}"])


def _lacking_values(arguments: list[str]) -> list[str]:
    empty = (flag.spelling for flag in split_arguments(arguments)[1] if "" in flag.values)
    return list(dict.fromkeys([*empty, *lacking_values(arguments)]))


def _without_secrets(
    run: ScriptRun, values: dict[str, Any], at: list[str], notes: list[Remark]
) -> Any:
    kept = {}
    for key, value in values.items():
        is_named = at and is_secret_key(key) and type(value) in (str, int, float)
        items = value if isinstance(value, list) else [value]
        held = next(filter(None, (run.secrets.held_by(str(each)) for each in items)), None)
        if isinstance(value, dict):
            kept[key] = _without_secrets(run, value, [*at, key], notes)
        elif held or is_named:
            notes.append(
                Remark.warning(
                    f"left out {'.'.join([*at, key])}, which holds {held or 'a secret'}; give "
                    "it when the image is started"
                )
            )
        else:
            kept[key] = value
    return kept


def _with_config(run: ScriptRun, server: RecordedServer, notes: list[Remark]) -> list[str]:
    """Return the arguments with a --config file's keys among them, where `check` can see them."""
    model, flags = split_arguments(server["arguments"])
    names = [flag.value for flag in flags if flag.name == "config"]
    if not names:
        return server["arguments"]
    try:
        config = yaml.safe_load(run.content(posixpath.join(server["folder"], names[-1])) or b"")
    except yaml.YAMLError:
        config = None
    if not isinstance(config, dict):
        raise BadInput(f"--config {names[-1]} is missing, or is not a YAML mapping")
    typed = {flag.name.removeprefix("no-") for flag in flags if not flag.keys}
    typed |= {"model"} if model else set()
    words = [model] if model else []
    for key, value in config.items():
        if flag_name(str(key))[0].removeprefix("no-") not in typed and value not in ([], None):
            words += _config_words(f"--{key}", value)
    notes.append(Remark.note(f"the keys of --config {names[-1]} are now under serve.args"))
    if off := [str(key) for key, value in config.items() if value is False]:
        notes.append(
            Remark.warning(
                f"left out {listed(off)}, as only some releases of vLLM honour `false` in a "
                "--config file; set it under serve.args to turn it off"
            )
        )
    return words + [w for flag in flags if flag.name != "config" for w in flag.words(flag.values)]


def _config_words(flag: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag] * value
    if isinstance(value, dict):
        return [flag, json.dumps(value, default=str)]
    return [flag, *map(str, value if isinstance(value, list) else [value])]


class Variables:
    def __init__(self, run: ScriptRun, server: RecordedServer) -> None:
        self.kept: dict[str, str] = {}
        self.secrets: list[str] = []
        self.of_host: list[str] = []
        self.notes: list[Remark] = []
        start, parameters = run.outcome["start_env"], []
        for name, value in sorted(server["env"].items()):
            is_unchanged = start.get(name) == value
            if _BASHS_OWN.fullmatch(name) or (is_unchanged and name not in run.given):
                continue
            if is_unchanged and _is_parameter(name, run.source):
                parameters.append(name)
            else:
                self._take(name, value, run)
        if parameters:
            self.notes.append(
                Remark.note(
                    f"left {listed(parameters)} out of the recipe's `env`: you passed that with "
                    "--env, and the script only reads it"
                )
            )
        if unset := [name for name in start if name not in {*server["env"], *run.given}]:
            self.notes.append(
                Remark.warning(
                    f"the script unsets the base's {listed(unset)}; to do that in the image, "
                    "use a serve.source script"
                )
            )

    def values(self) -> dict[str, Any]:
        """Return the keys of a recipe that has no server to give them to."""
        hidden = [name for name, value in self.kept.items() if is_secret_variable(name, value)]
        env = {name: value for name, value in self.kept.items() if name not in hidden}
        return passing({"env": env}, [*hidden, *self.secrets], self.of_host)

    def _take(self, name: str, value: str, run: ScriptRun) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            self.notes.append(
                Remark.warning(
                    f"left {name!r} out of the recipe's `env`, as it is not a valid name for a "
                    "variable"
                )
            )
        elif is_secret(name):
            self.kept[name] = value  # the recipe's values will hold only its name
        elif run.secrets.held_by(value):
            self.secrets.append(name)
            self.notes.append(
                Remark.note(
                    f"{name} contains a secret, so the recipe does not store its value; "
                    "export it where you start the image"
                )
            )
        elif HOSTNAME in value or _FOR_THE_HOST.fullmatch(name):
            self.of_host.append(name)
            self.notes.append(
                Remark.note(
                    f"{name} depends on the host, so the recipe does not store its value; export "
                    "it where you start the image"
                )
            )
        elif not value.isprintable() and not value.endswith("\r"):
            self.notes.append(
                Remark.warning(
                    f"left the variable {name} out of the recipe, as its value is not a single "
                    "line of text"
                )
            )
        else:
            self.kept[name] = value


def _is_parameter(name: str, source: str) -> bool:
    """Tell whether a given variable was meant for the script, and not for the server behind it."""
    is_exported = re.search(rf"\bexport([ \t]+\w+(=\S*)?)*?[ \t]+{name}\b", source)
    is_for_server = _FOR_THE_SERVER.fullmatch(name) or is_secret(name)
    return bool(re.search(rf"\b{name}\b", source)) and not (is_exported or is_for_server)
