"""Describe a container as `docker run` does. Compose and Kubernetes are read into the same."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images.accelerators import CUDA
from vllm_images.errors import BadInput, suggestion
from vllm_images.importing.hardware import GPUS
from vllm_images.importing.shell import Word

MOUNT_OPTIONS = ("-v", "--volume")
_LISTS = {"--device": "devices", "--group-add": "groups", "--cap-add": "cap_add"}
_LISTS |= {"--security-opt": "security_opt"}
_VALUES = {"--ipc": "ipc", "--shm-size": "shm_size", "--network": "network", "--net": "network"}
_ALSO_NVIDIA = (("--runtime", "nvidia"), ("--device", CUDA.resource))
_UNNEEDED = ("--rm", "-d", "--detach", "-i", "-t", "-it", "-ti", "-itd", "-dit", "--init")
_SWITCHES = (*_UNNEEDED, "--privileged", "--read-only", "--interactive", "--tty")
_MOST_NAMED = 12


class Bind(NamedTuple):
    host: str  # an absolute path, one that starts with ~, or a volume's name
    path: str
    read_only: bool
    is_local: bool  # it was given relative to the user's own file, so it is part of their project

    def __str__(self) -> str:
        return f"{self.host}:{self.path}{':ro' * self.read_only}"


@dataclass
class DockerCommand:
    base: str = ""
    arguments: list[str] = field(default_factory=list)  # what follows the image
    env: dict[str, str | None] = field(default_factory=dict)  # None is passed by name
    run: dict[str, Any] = field(default_factory=dict)
    entrypoint: list[str] | None = None
    workdir: str = ""
    binds: dict[str, Bind] = field(default_factory=dict)  # by path in the container
    inline: dict[str, bytes] = field(default_factory=dict)  # files that the text itself holds
    name: str = ""  # of the service
    where: str = "--from-command"
    lacks_base: str = ""  # why its image is not known
    uses_ray: bool = False  # a command before it starts Ray
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def words(self) -> list[str]:
        """Return what it runs. An image's own ENTRYPOINT is taken to be `vllm serve`."""
        if self.entrypoint is not None:
            return [*self.entrypoint, *self.arguments]
        first, *rest = self.arguments or [""]
        if first == "serve":
            return ["vllm", first, *rest]
        is_program = re.fullmatch(r"(.*/)?(vllm|(ba|da)?sh|env|python[\d.]*|.*\.(sh|py))", first)
        return self.arguments if is_program else ["vllm", "serve", *self.arguments]

    @property
    def known_env(self) -> dict[str, str]:
        return {name: value for name, value in self.env.items() if value is not None}

    def error(self, cause: str) -> BadInput:
        return BadInput(f"{self.where}: {cause}")

    def take(self, option: str, value: str, folder: Path = Path()) -> None:
        """Apply an option of `docker run`, whose relative paths start in `folder`."""
        name, equals, rest = value.partition("=")
        if option in ("-e", "--env"):
            self.env[name] = rest if equals else None
        elif option in MOUNT_OPTIONS:
            host, path, mode = [*value.split(":"), "", ""][:3]
            self.mount(host, path or host, "ro" in mode.split(","), folder)
        elif option == "--mount":
            keys = dict(each.partition("=")[::2] for each in value.split(","))
            path = keys.get("target") or keys.get("destination") or keys.get("dst", "")
            if path and (host := keys.get("source") or keys.get("src", "")):
                self.mount(host, path, bool({"ro", "readonly"} & keys.keys()), folder)
        elif option == "--entrypoint":
            self.entrypoint = [value] if value else []
        elif option in ("-w", "--workdir"):
            self.workdir = value
        elif option == "--gpus" or (option, name) in _ALSO_NVIDIA:
            self.run |= GPUS
        elif option in _LISTS:
            entry = value.partition(":")[0] if option == "--device" else value
            self.run.setdefault(_LISTS[option], []).append(entry)
        elif option in _VALUES:
            self.run[_VALUES[option]] = _size(value) if "shm" in option else value
        elif option == "--ulimit":
            self.run.setdefault("ulimits", {})[name] = rest
        elif option not in _UNNEEDED:
            self.left_out.append(option)

    def mount(self, host: str, path: str, read_only: bool, folder: Path) -> None:
        is_local = host.startswith(".") or ("/" in host and host[0] not in "/~")
        host = os.path.abspath(folder / host) if is_local else host
        path = path.rstrip("/") or "/"
        self.binds[path] = Bind(host, path, read_only, is_local)


def _size(text: str) -> str:
    text = re.sub(r"i?b$", "", text.lower())
    return f"{-(-int(text) >> 20)}m" if text.isdigit() else text


def read_docker_run(words: list[str], start: Word, folder: Path) -> DockerCommand:
    """Read the words that follow `docker run`."""
    command, pending = DockerCommand(), list(words)
    while pending and pending[0].startswith("-"):
        option, equals, value = pending.pop(0).partition("=")
        if not equals and option not in _SWITCHES and pending:
            value = pending.pop(0)
        command.take(option, value, folder)
    if not pending:
        raise start.error("the `docker run` names no image")
    command.base, *command.arguments = pending
    return command


def choose_service(starts: Mapping[str, str], name: str | None, file: str, kind: str) -> str:
    """Return the one that was named, or else the only one whose image or command is vLLM's."""
    if name is not None:
        named = [each for each in starts if name in (each, *each.split("/"))]
        starts = {each: starts[each] for each in named} if len(named) > 1 else starts
        if not named:
            raise BadInput(f"{file} has no {kind} {name}{suggestion(name, starts)}")
        if len(named) == 1:
            return named[0]
    serving = [k for k, v in starts.items() if re.search(r"vllm.{1,6}serve|\.api_server", v)]
    serving += [k for k, v in starts.items() if "vllm" in v.lower() and k not in serving]
    serving = serving or [k for k, v in starts.items() if len(starts) == 1 and "--model" in v]
    if len(serving) == 1:
        return serving[0]
    names = serving or list(starts)
    shown = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
    cause = f"several {kind}s that start vLLM" if serving else f"no {kind} that names vLLM"
    raise BadInput(f"{file} has {cause}; choose one with --service: {shown}")
