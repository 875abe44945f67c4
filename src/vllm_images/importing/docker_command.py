"""Read a recipe's base, variables and `run` keys from a pasted `docker run`."""

from dataclasses import dataclass, field
from typing import Any

from vllm_images.accelerators import CUDA
from vllm_images.catalog.mounts import Mount
from vllm_images.errors import BadInput
from vllm_images.importing.hardware import GPUS
from vllm_images.importing.shell import Word

MOUNT_OPTIONS = ("-v", "--volume")
_LISTS = {"--device": "devices", "--group-add": "groups", "--cap-add": "cap_add"}
_LISTS |= {"--security-opt": "security_opt", **dict.fromkeys(MOUNT_OPTIONS, "mounts")}
_VALUES = {"--ipc": "ipc", "--shm-size": "shm_size", "--network": "network", "--net": "network"}
_ALSO_NVIDIA = (("--runtime", "nvidia"), ("--device", CUDA.resource))
_UNNEEDED = ("--rm", "-d", "--detach", "-i", "-t", "-it", "-ti", "-itd", "-dit", "--init")
_SWITCHES = (*_UNNEEDED, "--privileged", "--read-only", "--interactive", "--tty")


@dataclass
class DockerCommand:
    base: str = ""
    arguments: list[str] = field(default_factory=list)  # what follows the image
    env: dict[str, str | None] = field(default_factory=dict)  # None is passed by name
    run: dict[str, Any] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def read_docker_run(words: list[str], start: Word) -> DockerCommand:
    """Read the words that follow `docker run`."""
    command, pending = DockerCommand(), list(words)
    while pending and pending[0].startswith("-"):
        option, equals, value = pending.pop(0).partition("=")
        if not equals and option not in _SWITCHES and pending:
            value = pending.pop(0)
        _take(command, option, value)
    if not pending:
        raise start.error("the `docker run` names no image")
    command.base, *command.arguments = pending
    return command


def _take(command: DockerCommand, option: str, value: str) -> None:
    name, equals, rest = value.partition("=")
    if option in ("-e", "--env"):
        command.env[name] = rest if equals else None
    elif option in MOUNT_OPTIONS and (reason := _why_not_mounted(value)):
        command.left_out.append(f"{option} {value}, as {reason}")
    elif option == "--gpus" or (option, name) in _ALSO_NVIDIA:
        command.run |= GPUS
    elif option in _LISTS:
        entry = value.partition(":")[0] if option == "--device" else value
        command.run.setdefault(_LISTS[option], []).append(entry)
    elif option in _VALUES:
        command.run[_VALUES[option]] = value.lower().removesuffix("b") if "shm" in option else value
    elif option == "--ulimit":
        command.run.setdefault("ulimits", {})[name] = rest
    elif option not in _UNNEEDED:
        command.left_out.append(option)


def _why_not_mounted(text: str) -> str | None:
    if "huggingface" in text:
        return "`run` mounts the model cache itself"
    try:
        Mount.parse(text)
    except BadInput:
        return "run.mounts takes only an absolute path, ~ or a volume, and no option but :ro"
    return None
