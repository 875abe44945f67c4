"""Hold this machine to what a service needs, and write the command that starts it here."""

import dataclasses
import os
from collections.abc import Sequence

from vllm_images.containers.engine import Engine
from vllm_images.containers.image import LocalImage
from vllm_images.deploy import docker_run
from vllm_images.deploy.service import Service
from vllm_images.errors import BadInput, Failure


def require_host(service: Service, rank: int | None, engine: Engine) -> None:
    """Name all that is missing before anything is pulled or started."""
    if service.nodes > 1 and (
        rank is None or not (service.master or "master-addr" in service.flags)
    ):
        raise BadInput(
            f"{service.name} serves from {service.nodes} nodes: on each, pass its --rank (from 0) "
            "and --master-addr, the address of rank 0"
        )
    engine.client()
    if not engine.is_local:
        return
    devices = [*service.devices, *(["/dev/nvidiactl"] if service.run.gpus else [])]
    missing = [f"the device {each}" for each in devices if not os.path.exists(each)]
    missing += [
        f"{each.host}, to mount" for each in service.mounts if not os.path.exists(each.host)
    ]
    if missing:
        raise Failure(f"{service.name} needs what this machine lacks: {'; '.join(missing)}")
    os.makedirs(service.cache_folder, exist_ok=True)  # or the engine would make it, as root's


def start_command(
    service: Service, image: LocalImage, rank: int, options: Sequence[str], publish: bool = True
) -> list[str]:
    """Return the command for the very image that was checked, which the engine must not pull."""
    engine = image.engine
    here = dataclasses.replace(
        service, image=image.name, never_pull=True, on_podman=engine.is_podman
    )
    return [*engine.client(), *docker_run.arguments(here, rank, options, publish)]
