"""Read the vLLM container of a Kubernetes workload."""

import re
from collections.abc import Iterator
from pathlib import Path
from posixpath import join

from vllm_images.accelerators import ACCELERATORS
from vllm_images.catalog import document
from vllm_images.catalog.document import Node
from vllm_images.errors import BadInput, shown
from vllm_images.importing.docker_command import DockerCommand, choose_service
from vllm_images.importing.interpolation import SECRET

_NOT_HERE = "the ConfigMap {} is not in this file; add it to the file"
ConfigMaps = dict[str, dict[str, str]]


def read_kubernetes(text: str, path: Path, name: str | None) -> DockerCommand:
    objects = [e for d in document.parse_all(text, path) for e in _items(d, "items") or [d]]
    maps = {
        _text(each, "metadata", "name"): {
            k: v.text(k) for k, v in _at(each, "data").mapping.items()
        }
        for each in objects
        if _text(each, "kind") == "ConfigMap"
    }
    found: dict[str, tuple[Node, Node]] = {}
    for each in objects:
        pairs = [(pod, c) for pod in _pods(each) for c in _items(pod, "containers")]
        for pod, container in pairs:
            own = f"/{_text(container, 'name')}" if len(pairs) > 1 else ""
            found.setdefault(_text(each, "metadata", "name") + own, (pod, container))
    if not found:
        kinds = ", ".join(dict.fromkeys(_text(each, "kind") for each in objects))
        raise BadInput(
            f"--from-command cannot read a Kubernetes {kinds}, which has no `containers`; give the "
            "Deployment or Pod that comes of it"
        )
    keys = ("image", "command", "args")
    starts = {k: str([_at(c, key).plain() for key in keys]) for k, (_, c) in found.items()}
    chosen = choose_service(starts, name, shown(path), "container")
    return _command(chosen, *found[chosen], maps)


def _command(name: str, pod: Node, container: Node, maps: ConfigMaps) -> DockerCommand:
    command = DockerCommand(_text(container, "image"), name=name, where=str(container.where))
    command.lacks_base = "" if command.base else "the container names no image, so give --base"
    _environment(command, container, maps)
    command.arguments = [_expanded(each, command) for each in _items(container, "args")]
    if words := _items(container, "command"):
        command.entrypoint = [_expanded(each, command) for each in words]
    command.workdir = _text(container, "workingDir")
    limits = _at(container, "resources", "requests").mapping
    for resource, count in (limits | _at(container, "resources", "limits").mapping).items():
        if any(e.vendor and resource.startswith(e.vendor) for e in ACCELERATORS.values()):
            command.run["resource"] = resource
            command.run |= {"accelerators": int(n)} if (n := count.text(resource)).isdigit() else {}
    for key, option in (("hostNetwork", "--network"), ("hostIPC", "--ipc")):
        if _text(pod, key) == "true":
            command.take(option, "host")
    for each in _items(_at(container, "securityContext", "capabilities"), "add"):
        command.take("--cap-add", each.text("a capability"))
    volumes = {_text(each, "name"): each for each in _items(pod, "volumes")}
    for mount in _items(container, "volumeMounts"):
        _mount(command, mount, volumes.get(_text(mount, "name")), maps)
    if _items(pod, "initContainers") or _at(container, "lifecycle", "postStart").value:
        command.warnings.append(
            "the pod's init containers and lifecycle hooks were not imported; move what they do "
            "into the recipe"
        )
    return command


def _environment(command: DockerCommand, container: Node, maps: ConfigMaps) -> None:
    for source in _items(container, "envFrom"):
        if (name := _text(source, "configMapRef", "name")) in maps:
            command.env |= {_text(source, "prefix") + k: v for k, v in maps[name].items()}
        elif name:
            raise source.where.error(_NOT_HERE.format(name))
        else:
            command.warnings.append(
                "the pod takes variables from a `secretRef`, whose names are not in this file; "
                "list them under run.secrets"
            )
    for entry in _items(container, "env"):
        name, source = _text(entry, "name"), _at(entry, "valueFrom")
        held = maps.get(_text(source, "configMapKeyRef", "name"), {})
        if "secretKeyRef" in source.mapping:
            command.env[name] = SECRET
        elif (other := _text(source, "configMapKeyRef", "name")) and other not in maps:
            raise source.where.error(_NOT_HERE.format(other))
        elif source.value:
            command.env[name] = held.get(_text(source, "configMapKeyRef", "key"))
        else:
            command.env[name] = _expanded(_at(entry, "value"), command)


def _expanded(node: Node, command: DockerCommand) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] in command.env and command.env[found[1]] is None:
            raise node.where.error(
                f"only the cluster knows the value of {found[0]}; replace it with that value in "
                "the file"
            )
        return "$" if found[1] is None else command.env.get(found[1], found[0]) or ""

    return re.sub(r"\$\$|\$\(([\w.-]+)\)", value, node.text("this value"))


def _mount(command: DockerCommand, mount: Node, volume: Node | None, maps: ConfigMaps) -> None:
    path, part = _text(mount, "mountPath"), _text(mount, "subPath")
    if volume is None:  # a StatefulSet's claim
        volume = mount
    name, is_read_only = _text(volume, "configMap", "name"), _text(mount, "readOnly") == "true"
    if name and name not in maps:
        raise volume.where.error(_NOT_HERE.format(name))
    if name:
        listed = {
            _text(e, "path"): _text(e, "key") for e in _items(_at(volume, "configMap"), "items")
        }
        for file, key in (listed or {key: key for key in maps[name]}).items():
            if part in ("", file) and key in maps[name]:
                command.inline[path if part else join(path, file)] = maps[name][key].encode()
    elif path == "/dev/shm":
        if size := re.fullmatch(r"(\d+)([MG])i?", _text(volume, "emptyDir", "sizeLimit")):
            command.take("--shm-size", size[1] + size[2])
    elif host := _text(volume, "hostPath", "path"):
        command.mount(join(host, part).rstrip("/"), path, is_read_only, Path())
    elif "secret" in volume.mapping or "projected" in volume.mapping:
        command.left_out.append(f"volume {_text(volume, 'name')}")
    elif "emptyDir" not in volume.mapping:
        claim = _text(volume, "persistentVolumeClaim", "claimName") or _text(volume, "name")
        if part and "huggingface" not in path:
            raise mount.where.error(
                f"run.mounts cannot hold the subPath {part} of a claim; mount the whole claim, and "
                "add that folder to the paths in the command"
            )
        command.mount(claim, path, is_read_only, Path())


def _pods(node: Node) -> Iterator[Node]:
    """Yield each pod's spec, wherever the kind of workload keeps it."""
    if "containers" in node.mapping:
        yield node
    elif not isinstance(node.value, str):
        for child in node.mapping.values() or (node.value if isinstance(node.value, list) else ()):
            yield from _pods(child)


def _at(node: Node, *keys: str) -> Node:
    for key in keys:
        node = node.mapping.get(key) or Node("", node.where, unquoted=True)
    return node


def _text(node: Node, *keys: str) -> str:
    return "" if (found := _at(node, *keys)).is_null else found.text(keys[-1])


def _items(node: Node, key: str) -> list[Node]:
    return _at(node, key).items
