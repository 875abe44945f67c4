"""Read a service of a Compose file, as `docker compose config` would."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from vllm_images.catalog import document
from vllm_images.catalog.document import Node
from vllm_images.catalog.text import read_text
from vllm_images.errors import shown
from vllm_images.importing.docker_command import DockerCommand, choose_service
from vllm_images.importing.interpolation import Variables, read_env_file

_OPTIONS = {
    "devices": "--device",
    "group_add": "--group-add",
    "cap_add": "--cap-add",
    "security_opt": "--security-opt",
    "ipc": "--ipc",
    "shm_size": "--shm-size",
    "network_mode": "--network",
    "runtime": "--runtime",
    "working_dir": "--workdir",
    "user": "user",
    "privileged": "privileged",
    "secrets": "secrets",
    "volumes_from": "volumes_from",
    "post_start": "post_start",
}
_JOINED = ("volumes", "devices", "cap_add", "group_add", "security_opt", "env_file", "configs")
_USUAL = ("compose", "docker-compose")
_MOST_FILES = 32  # in a chain of `include` or `extends`
Service = dict[str, Node]


def read_compose(
    text: str, path: Path, name: str | None, given: Mapping[str, str]
) -> DockerCommand:
    """`given` holds variables, which come before this machine's and then those of .env."""
    known = {**os.environ, **given}
    own = read_env_file(env_file, known) if (env_file := path.parent / ".env").is_file() else {}
    reader = _Reader(Variables(own | known), {*own, *given})
    services = reader.services(_parse(text, path), 0)
    overrides = (path.with_name(f"{a}.override{b}") for a in _USUAL for b in (".yaml", ".yml"))
    if path.stem in _USUAL and (override := next(filter(Path.is_file, overrides), None)):
        for key, more in reader.services(_load(override), 0).items():
            services[key] = _merged(services.get(key, {}), more)
        reader.command.notes.append(f"applied {shown(override)}, as Compose does")
    starts = {key: _start_text(each) for key, each in services.items()}
    chosen = choose_service(starts, name, shown(path), "service")
    reader.read(chosen, services[chosen])
    used = [k for k in dict.fromkeys(reader.variables.used) if k in os.environ and k not in given]
    if used := [each for each in used if each not in ("HOME", "PWD")]:
        reader.command.notes.append(
            f"took the value of {', '.join(used)} from this machine's environment, as Compose does"
        )
    return reader.command


def _parse(text: str, path: Path) -> Node:
    """Compose's tags for a merge both do what our own does."""
    text = re.sub(r": +!reset\b.*", ": !replace []", text)
    return document.parse(re.sub(r": +!override\b", ": !replace", text), path)


def _load(path: Path) -> Node:
    return _parse(read_text(path), path)


def _start_text(service: Service) -> str:
    keys = ("image", "build", "entrypoint", "command")
    return " ".join(str(service[key].plain()) for key in keys if key in service)


def _merged(old: Service, new: Service) -> Service:
    merged = old | new
    for key in old.keys() & new.keys():
        if new[key].replace:
            merged = {k: v for k, v in merged.items() if k != key or v.value}
        elif key in _JOINED:
            merged[key] = new[key]._replace(value=old[key].items + new[key].items, unquoted=False)
        elif old[key].mapping and new[key].mapping:
            merged[key] = new[key]._replace(value=_merged(old[key].mapping, new[key].mapping))
    return merged


def _as_mapping(node: Node) -> Node:
    """Spell a list of NAME=VALUE as a mapping, in which a name alone is null."""
    if not isinstance(node.value, list):
        return node
    pairs = ((each, *each.text("a variable").partition("=")) for each in node.items)
    return node._replace(value={k: Node(v, e.where, not equals) for e, k, equals, v in pairs})


class _Reader:
    def __init__(self, variables: Variables, stated: set[str]) -> None:
        """`stated` names the variables that are the project's, and not this machine's."""
        self.variables, self.stated, self.command = variables, stated, DockerCommand()
        self.configs: dict[str, Node] = {}

    def services(self, root: Node, depth: int) -> dict[str, Service]:
        if depth > _MOST_FILES:
            raise root.where.error("the files under `include` include each other in a loop")
        found: dict[str, Service] = {}
        for entry in _items(root.mapping, "include"):
            for each in entry.mapping.get("path", entry).items:
                found |= self.services(_load(self._path(each)), depth + 1)
        self.configs |= root.mapping["configs"].mapping if "configs" in root.mapping else {}
        own = root.mapping["services"].mapping if "services" in root.mapping else {}
        return found | {name: self._extended(node, root, 0) for name, node in own.items()}

    def _extended(self, node: Node, root: Node, depth: int) -> Service:
        service = {key: each for key, each in node.mapping.items() if not each.is_null}
        if "environment" in service:
            service["environment"] = _as_mapping(service["environment"])
        if not (link := service.pop("extends", None)):
            return service
        root = _load(self._path(link.mapping["file"])) if "file" in link.mapping else root
        name = self._text(link.mapping.get("service", link))
        if depth > _MOST_FILES or not (parent := root.find("services").mapping.get(name)):
            raise link.where.error(
                f"extends: there is no service {name}, or the services extend each other in a loop"
            )
        return _merged(self._extended(parent, root, depth + 1), service)

    def read(self, name: str, service: Service) -> None:
        command = self.command
        command.name, command.where = name, str(next(iter(service.values())).where)
        self._image(service)
        command.arguments = self._words(service["command"]) if "command" in service else []
        if "entrypoint" in service:
            command.entrypoint = self._words(service["entrypoint"])
        self._environment(service)
        for key, option in _OPTIONS.items():
            for each in _items(service, key):
                plain = each.mapping.get("source", each)
                command.take(option, self._text(plain) if isinstance(plain.value, str) else "")
        for key, limit in service["ulimits"].mapping.items() if "ulimits" in service else ():
            sides = [limit.mapping.get(side, limit) for side in ("soft", "hard")]
            command.take("--ulimit", f"{key}={':'.join(dict.fromkeys(map(self._text, sides)))}")
        reserved = service["deploy"].plain() if "deploy" in service else ""
        if "gpus" in service or any(word in str(reserved) for word in ("'gpu'", "nvidia")):
            command.take("--gpus", "all")
        for volume in _items(service, "volumes"):
            self._volume(volume)
        for config in _items(service, "configs"):
            self._config(config)
        if unset := list(dict.fromkeys(self.variables.unset)):
            command.warnings.append(
                f"the variable {', '.join(unset)} is not set, so it was imported as empty, as "
                "Compose would; pass --env NAME=VALUE to give it a value"
            )

    def _image(self, service: Service) -> None:
        command = self.command
        image = self._text(service["image"]) if "image" in service else ""
        if self.variables.unset:
            name, self.variables.unset = self.variables.unset[0], []
            command.lacks_base = (
                f"the service's image name uses the variable {name}, which is not set; pass "
                f"--base, or --env {name}=VALUE"
            )
        elif image:
            command.base = image
        else:
            command.lacks_base = "the service names no image, so give --base"
        if "build" in service:
            advice = "`init --from-dockerfile` imports that Dockerfile"
            command.warnings.append(
                "the service builds its image from a Dockerfile, whose steps the recipe lacks; "
                f"{advice}"
            )
            if not image:
                command.lacks_base = (
                    f"the service builds its own image, so name its base with --base; {advice}"
                )

    def _environment(self, service: Service) -> None:
        env, known = self.command.env, self.variables.values
        for entry in _items(service, "env_file"):
            path = self._path(entry.mapping.get("path", entry))
            if path.is_file():
                env |= read_env_file(path, known)
            elif entry.find("required").value != "false":
                raise entry.where.error(
                    f"the service's env_file {shown(path)} does not exist; create it, or remove "
                    "that entry"
                )
        for name, node in (
            service["environment"].mapping.items() if "environment" in service else ()
        ):
            before = len(self.variables.unset)
            if node.is_null and name in self.stated:
                node = Node(f"${{{name}}}", node.where)
            value = None if node.is_null else self._text(node)
            if value == "" and len(self.variables.unset) > before:  # it is left to each host
                value, self.variables.unset = None, self.variables.unset[:before]
            env[name] = value

    def _volume(self, volume: Node) -> None:
        if volume.mapping:
            keys = {k: self._text(v) for k, v in volume.mapping.items() if isinstance(v.value, str)}
            source, target = keys.get("source", ""), keys.get("target", "")
            mode = "ro" * (keys.get("read_only") == "true")
        else:
            source, target, mode = [*self._text(volume).split(":"), "", ""][:3]
        if source and target:
            self.command.mount(source, target, "ro" in mode.split(","), volume.where.file.parent)

    def _config(self, entry: Node) -> None:
        name = self._text(entry.mapping.get("source", entry))
        target = self._text(entry.mapping["target"]) if "target" in entry.mapping else f"/{name}"
        config = self.configs[name].mapping if name in self.configs else {}
        if "file" in config:
            self.command.mount(str(self._path(config["file"])), target, True, Path())
        elif "content" in config:
            self.command.inline[target] = self._text(config["content"]).encode()
        else:
            raise entry.where.error(f"the config {name} has neither a file nor content here")

    def _words(self, node: Node) -> list[str]:
        if isinstance(node.value, list):
            return list(map(self._text, node.items))
        try:
            return shlex.split(self._text(node))
        except ValueError:
            raise node.where.error("a quote in this command is not closed") from None

    def _text(self, node: Node) -> str:
        return self.variables.expand(node.text("this value"), node.where)

    def _path(self, node: Node) -> Path:
        return node.where.file.parent / os.path.expanduser(self._text(node))


def _items(mapping: Mapping[str, Node], key: str) -> Iterator[Node]:
    return iter(mapping[key].items if key in mapping else ())
