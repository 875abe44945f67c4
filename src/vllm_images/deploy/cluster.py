"""Work out what enroot and Apptainer share, as both run an image with no engine and no root."""

import re
from typing import NamedTuple

from vllm_images.catalog.mounts import Mount
from vllm_images.deploy.quoting import in_home, quoted
from vllm_images.deploy.service import Expansion, Service
from vllm_images.errors import BadInput
from vllm_images.models.location import HUB_CACHE
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.plan.image_config import ENTRYPOINT
from vllm_images.progress import Remark

VOLUMES = "~/.local/share/vllm-images/volumes"
_CACHE = Expansion('"$model_cache"')
_LIMITS = {"memlock": ("-l", 1024), "stack": ("-s", 1024), "nofile": ("-n", 1), "nproc": ("-u", 1)}


class Binds(NamedTuple):
    words: list[Expansion]  # each is HOST:PATH or HOST:PATH:ro, quoted for the shell
    folders: list[str]  # to make first, as an engine would


def is_file(image: str) -> bool:
    return image.startswith(("/", "./", "../", "~/")) or image.endswith((".sqsh", ".sif"))


def image_file(service: Service, suffix: str) -> str | None:
    """Return the image's file, or None if it is in a registry."""
    image = service.image
    if image.startswith(LAYOUT_PREFIX):
        raise BadInput(f"--image takes an image in a registry, or a {suffix} file; not {image}")
    if service.never_pull:  # its bare name would be looked for on Docker Hub
        return f"./{Reference.parse(image).tag or service.name}{suffix}"
    if not is_file(image):
        return None
    if image.startswith("~/"):
        return in_home(image)
    return image if image.startswith(("/", "./", "../")) else f"./{image}"


def binds(service: Service, tool: str, unsafe: str) -> Binds:
    """Return the mounts. Refuse one with an `unsafe` character, which the tool cannot escape."""

    def checked(text: str) -> str:
        if found := re.search(unsafe, text):
            raise BadInput(
                f"{tool} cannot mount {text!r}, as it would misread the {found[0]!r}; "
                "name a link to it, or another path, with --mount or --model-cache"
            )
        return text

    words, folders = list[Expansion](), list[str]()
    for part, place in service.cache_parts.items():
        checked(service.cache_folder if service.names_cache else "")
        path = checked(service.env[service.cache.variable] + place)
        words.append(Expansion(_CACHE + quoted(f"{part}:{path}")))
        folders.append(Expansion(_CACHE + part))
    if len(folders) > 1:  # Apptainer needs the place of a mount inside another to exist
        folders[0] = Expansion(f"{folders[0]}/hub")
    folders += [
        Expansion(_CACHE + quoted(service.own_home + place))
        for place in service.read_only_models or ()
    ]
    for mount in (*service.model_mounts, *service.mounts, *map(Mount.parse, service.devices)):
        for path in (mount.host, mount.path):
            checked(path)
        placed = mount._replace(host=f"{VOLUMES}/{mount.host}") if mount.is_volume else mount
        words.append(in_home(str(placed)) if placed.is_in_home else Expansion(quoted(str(placed))))
        folders += [in_home(placed.host)] if mount.is_volume else []
    return Binds(words, folders)


def preparation(service: Service) -> list[str]:
    """Return the lines that find the model cache and set the recipe's limits."""
    caches = "${XDG_CACHE_HOME:-$HOME/.cache}" if service.cache == HUB_CACHE else "$HOME/.cache"
    usual = f'"${{{service.cache.variable}:-{caches}/{service.cache.name}}}"'
    folder = quoted(service.cache_folder) if service.names_cache else usual
    lines = [f"model_cache={folder}"] if service.cache_mount else []
    for name in sorted(service.run.ulimits.keys() & _LIMITS):
        (option, unit), soft = _LIMITS[name], int(service.run.ulimits[name].partition(":")[0])
        limit = "unlimited" if soft < 0 else str(soft // unit)
        warning = f"warning: this node does not allow {name}={limit}"
        lines.append(f"ulimit -S {option} {limit} 2>/dev/null || echo '{warning}' >&2")
    return lines


def passed_names(service: Service) -> list[str]:
    """Return the variables that go by name, once every name is known to be one for a shell."""
    for name in (*service.env, *service.passed):
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadInput(f"--env takes a variable's name, not {name!r}")
    return service.passed


def launcher(service: Service, arguments: list[str]) -> list[list[str]]:
    """Return the lines of the command in the container.

    `env` sets the variables there, where they beat the image's and cannot disturb the host's tools.
    """
    # enroot reads the image's variables from a file, in which it expands ${NAME} and drops quotes.
    at_risk = {
        name: value
        for name, value in service.image_env.items()
        if re.search(r"""[$"']""", value) and name not in service.passed
    }
    variables = [[f"{name}={value}"] for name, value in (at_risk | service.env).items()]
    return [["/usr/bin/env"], *variables, [*ENTRYPOINT, *arguments]]


def notes(service: Service) -> list[Remark]:
    """Say where the result differs from what Docker would do with the recipe."""
    found = [
        Remark.note(
            f"the Docker volume {each.host} becomes the folder {VOLUMES}/{each.host} on the node"
        )
        for each in service.mounts
        if each.is_volume
    ]
    if service.network not in (None, "host"):
        found.append(
            Remark.warning(
                "the container will use the node's own network, not the Docker network "
                f"{service.network}"
            )
        )
    if unknown := sorted(service.run.ulimits.keys() - _LIMITS):
        found.append(
            Remark.warning(
                "these ulimits cannot be set there, so the node's own values apply: "
                f"{', '.join(unknown)}"
            )
        )
    return found
