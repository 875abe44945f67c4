"""Write the `docker run` command, for `run` to execute or to print."""

import dataclasses
from collections.abc import Iterable, Sequence

from vllm_images.catalog.mounts import Mount
from vllm_images.deploy.quoting import MASTER, command, in_home
from vllm_images.deploy.service import Service
from vllm_images.progress import Remark


def host_options(service: Service, rank: int, publish: bool = True) -> list[list[str]]:
    """Return Docker's options, each with its value."""
    run, port = service.run, service.port(rank)

    def each(option: str, values: Iterable[object]) -> list[list[str]]:
        return [[option, str(value)] for value in values]

    # Before its version 5, podman takes --gpus and passes nothing.
    gpus = ["--device", "nvidia.com/gpu=all"] if service.on_podman else ["--gpus", "all"]
    publishes = publish and port and service.network not in ("host", "none")
    return [
        *([["--detach"]] if service.detaches else []),
        *each("--name", [service.own_name] if service.own_name else []),
        *each("--pull", ["never"] if service.never_pull else []),
        *([gpus] if run.gpus else []),
        *each("--device", service.devices),
        *each("--group-add", run.groups),
        *each("--security-opt", run.security_opt),
        *each("--cap-add", run.cap_add),
        *each("--ulimit", (f"{name}={limit}" for name, limit in run.ulimits.items())),
        ["--ipc", "host"] if run.ipc == "host" else ["--shm-size", run.shm_size],
        *each("--network", [service.network] if service.network else []),
        *each("--publish", [f"{port}:{port}"] if publishes else []),
        *(["--volume", _volume(mount)] for mount in service.all_mounts),
        *each("--env", (f"{name}={value}" for name, value in service.container_env.items())),
        *each("--env", service.container_passed),
        *([] if port else [["--no-healthcheck"]]),
    ]


def arguments(
    service: Service, image: str, rank: int, own_options: Sequence[str], publish: bool = True
) -> list[str]:
    """`image` is the engine's own name for the service's image."""
    here = dataclasses.replace(service, mounts=[each.expanded() for each in service.mounts])
    options = [word for option in host_options(here, rank, publish) for word in option]
    given = service.rank_arguments(rank, service.master or MASTER)
    return ["run", *own_options, *options, image, *given]


def script(service: Service, ranks: Sequence[int]) -> str:
    commands = []
    for rank in ranks:
        last = [service.image, *service.rank_arguments(rank, service.master or MASTER)]
        lines = [["docker", "run", *removal(service)], *host_options(service, rank), last]
        text = command(lines)
        commands.append(f"# On the node of rank {rank}:\n{text}" if service.nodes > 1 else text)
    return "\n\n".join(commands) + "\n"


def removal(service: Service) -> list[str]:
    """A container in the background stays when it ends, or its log would go with it."""
    return [] if service.detaches else ["--rm"]


def _volume(mount: Mount) -> str:
    return in_home(str(mount)) if mount.is_in_home else str(mount)


def notes(service: Service) -> list[Remark]:
    run = service.run
    if not run.accelerators or run.gpus or run.devices:
        return []
    return [
        Remark.warning(
            f"{service.name} gives its container no GPU; set `run.gpus: true` or `run.devices`"
        )
    ]
