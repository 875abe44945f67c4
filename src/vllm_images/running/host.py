"""Hold this machine to what a service needs, and write the command that starts it here."""

import dataclasses
import glob
import json
import os
from collections.abc import Sequence

from vllm_images.accelerators import CUDA
from vllm_images.containers.engine import Engine
from vllm_images.containers.image import LocalImage
from vllm_images.deploy import docker_run
from vllm_images.deploy.service import Service
from vllm_images.errors import BadInput, Failure
from vllm_images.plan.image_config import PROFILES_LABEL
from vllm_images.runtime.patching.record import DESCRIPTION_PATH, RECORD_PATH
from vllm_images.runtime.serving.arguments import Arguments, may_be_program, overrides
from vllm_images.runtime.serving.argv import UsageError
from vllm_images.runtime.serving.overrides import Command
from vllm_images.runtime.serving.profiles import with_profile
from vllm_images.sources.inputs import CHAT_TEMPLATE, SCRIPTS, Input, inputs, is_mounted


def require_host(service: Service, rank: int | None, engine: Engine) -> None:
    """Name all that is missing before anything is pulled or started."""
    if service.nodes > 1 and (
        rank is None or not (service.master or "master-addr" in service.flags)
    ):
        raise BadInput(
            f"{service.name} serves from {service.nodes} nodes: run it on each, with that node's "
            "--rank (from 0) and --master-addr, the address of rank 0"
        )
    engine.client()
    if not engine.is_local:
        return
    missing = [f"the device {each}" for each in service.devices if not os.path.exists(each)]
    if service.run.gpus and not any(map(os.path.exists, CUDA.gpus_need)):
        missing.append("the device /dev/nvidiactl, or /dev/dxg under WSL2")
    folders = (each.expanded().host for each in service.mounts if not each.is_volume)
    missing += [f"{each}, to mount" for each in folders if not os.path.exists(each)]
    if missing:
        raise Failure(
            f"{service.name} cannot start, as this machine does not have: {'; '.join(missing)}. "
            "Check the driver and the mounts. To run with no GPU, build it from a recipe whose "
            "`run` is `{accelerators: 0}`"
        )
    for mount in service.cache_mounts:  # or the engine would make these, as root's
        os.makedirs(mount.host, exist_ok=True)
    if len(service.cache_mounts) > 1 or service.read_only_models:
        os.makedirs(f"{service.cache_mounts[0].host}/hub", exist_ok=True)


def start_command(
    service: Service, image: LocalImage, rank: int, options: Sequence[str], publish: bool = True
) -> list[str]:
    """Return the command for the very image that was checked, which the engine must not pull."""
    require_profile(service, image)
    _require_inputs(service, image)
    engine = image.engine
    client, run = engine.client(), service.run
    # Under SELinux, a container could otherwise read neither its GPUs nor the model cache.
    if engine.is_podman and (run.gpus or engine.has_selinux):
        labels = [] if any(e.startswith("label") for e in run.security_opt) else ["label=disable"]
        run = run.model_copy(update={"security_opt": [*run.security_opt, *labels]})
    if engine.is_podman and engine.is_rootless and run.devices:
        # Only the user's own groups open the devices, and podman keeps those only when it is local.
        if not engine.is_local or client[0] != "podman":
            raise Failure(
                "rootless podman can pass these devices only through the podman command; "
                "install podman, and run this on the engine's own machine"
            )
        client, run = (
            ["podman", "--remote=false"],
            run.model_copy(update={"groups": ["keep-groups"]}),
        )
    here = dataclasses.replace(service, run=run, never_pull=True, on_podman=engine.is_podman)
    return [*client, *docker_run.arguments(here, image.name, rank, options, publish)]


def require_profile(service: Service, image: LocalImage) -> None:
    held = image.labels.get(PROFILES_LABEL, "").split(",")
    if service.profile and service.profile not in held:
        raise Failure(
            f"this image was built without the profile {service.profile}; run `vllm-images build "
            f"{service.name}` to add it"
        )


def _require_inputs(service: Service, image: LocalImage) -> None:
    """Fail if the command reads a path that is neither in the image nor under a mount."""
    mounts = [service.env[service.cache.variable], *(each.path for each in service.mounts)]
    wanted = [
        each
        for each in _inputs(service, image)
        if not is_mounted(each.path, mounts)
        # The launcher starts without a glob's scripts, and vLLM has templates by these bare names.
        and not (each.subject == SCRIPTS and glob.has_magic(each.path))
        and not (each.subject == CHAT_TEMPLATE and each.path.startswith("template_"))
    ]
    places = image.locate([each.path for each in wanted]) if wanted else None
    missing = [
        f"{each} ({each.subject})"
        for each, (place, exists) in zip(wanted, places or [], strict=False)
        if not exists and not is_mounted(place, mounts)
    ]
    if missing:
        raise Failure(
            f"{service.name} needs files that are neither in its image nor mounted: "
            f"{'; '.join(missing)}. "
            "Add it to `run.mounts`, or pass --mount /HOST:/PATH"
        )


def _inputs(service: Service, image: LocalImage) -> list[Input]:
    """Return what the image's own command reads, as --image may name another recipe's."""
    baked, record = (
        json.loads(image.read_files(path).get(os.path.basename(path), b"{}"))
        for path in (DESCRIPTION_PATH, RECORD_PATH)
    )
    scripts = list(dict.fromkeys([*record.get("source", []), *baked.get("source", [])]))
    baked, given = (
        with_profile(baked, service.profile),
        Arguments(service.arguments, True, may_be_program),
    )
    words = overrides(given.words)
    if not baked.get("model") or given.only_prints or given.names_program:
        return inputs(None, {}, scripts)
    try:
        command = Command(baked["model"], baked["flags"], words)
        if "config" in command.flags and "config" not in baked["flags"]:
            command = Command("", {}, words)  # the file may replace any baked value
    except UsageError:  # the launcher says so itself
        return []
    return inputs(command.model, command.flags, scripts)
