"""Hold this machine to what a service needs of it."""

import os
import shutil

from vllm_images.deploy.service import Service
from vllm_images.errors import BadInput, Failure, Unreachable


def require_host(service: Service, rank: int | None, is_local: bool) -> None:
    """Name all that is missing before anything is pulled or started."""
    if service.nodes > 1 and (
        rank is None or not (service.master or "master-addr" in service.flags)
    ):
        raise BadInput(
            f"{service.name} serves from {service.nodes} nodes: on each, pass its --rank (from 0) "
            "and --master-addr, the address of rank 0"
        )
    if shutil.which("docker") is None:
        raise Unreachable("the docker command is not installed")
    if not is_local:
        return
    devices = [*service.devices, *(["/dev/nvidiactl"] if service.run.gpus else [])]
    missing = [f"the device {each}" for each in devices if not os.path.exists(each)]
    missing += [
        f"{each.host}, to mount" for each in service.mounts if not os.path.exists(each.host)
    ]
    if missing:
        raise Failure(f"{service.name} needs what this machine lacks: {'; '.join(missing)}")
    os.makedirs(service.cache_folder, exist_ok=True)  # or the engine would make it, as root's
