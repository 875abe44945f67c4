"""Give an image its chip's usual settings, and list all else that it asks of the host."""

import dataclasses
import os
import re
from collections.abc import Iterator
from typing import Literal

from vllm_images.accelerators import Accelerator
from vllm_images.catalog import document
from vllm_images.catalog.mounts import Mount
from vllm_images.catalog.recipe_schema import Run
from vllm_images.catalog.validation import validate
from vllm_images.deploy.own_cache import with_own_cache
from vllm_images.deploy.service import RunOptions, Service
from vllm_images.errors import BUILTIN, BadInput, Failure
from vllm_images.models.hub_settings import token_file
from vllm_images.progress import Remark

# The cache that a command is about: this machine's, a cluster node's, or one that it fills.
CacheUse = Literal["here", "node", "download"]
_API_KEY = "VLLM_API_KEY"
# Any other key of `run` must be asked for, so one that is added later is not granted by oversight.
_HARMLESS = ("chip", "memory", "accelerators", "nodes", "shm_size")
_CALLED = {
    "gpus": "all NVIDIA GPUs",
    "devices": "the device",
    "groups": "the group",
    "mounts": "the mount",
    "network": "the network",
    "ipc": "the IPC namespace",
    "security_opt": "the security option",
    "cap_add": "the capability",
    "ulimits": "the limit",
    "secrets": "the variable",
    "host_env": "the variable",
    "resource": "the Kubernetes resource",
    "rdma_resource": "the Kubernetes resource",
    "pull_secrets": "the pull secret",
}


def usual_run(kind: Accelerator) -> Run:
    """Return what any container on such an accelerator gets."""
    if kind.fragment:
        path = BUILTIN / "recipes" / kind.fragment.partition(":")[2]
        return validate(Run, document.load(path).find("run"))
    return Run(gpus=True, resource=kind.resource, ipc="host") if kind.gpus_need else Run()


def confined(service: Service, options: RunOptions, cache: CacheUse = "here") -> Service:
    """Return the service of a named image, with `asks` for what the user has yet to grant."""
    run, is_trusted = service.run, options.get("trust") is True
    usual = Run() if run.accelerators == 0 else usual_run(service.accelerator)
    if not re.fullmatch("/[^:]*", place := service.env[service.cache.variable]):
        raise BadInput(
            f"{service.image} wants the model cache at {place!r}, which is not a valid path"
        )
    given = [Mount.parse(each) for each in options.get("mounts") or ()]
    ours = [Mount.parse(each) for each in usual.mounts]
    # The driver's files are the host's programs, which a stranger must not replace.
    mounts = {each.path: each._replace(read_only=not is_trusted) for each in ours}
    mounts |= {each.path: each for each in service.mounts if each in given or each not in ours}
    own = [each for each in service.passed if each not in (options.get("env") or ())]
    # Every recipe has the default secrets, so no image has asked for those.
    unasked = run.secrets if run.secrets == Run().secrets else []
    asked = {
        "mounts": [
            str(each)
            for each in service.mounts
            if each not in given and each._replace(read_only=False) not in ours
        ],
        "network": None if options.get("network") or run.network == "none" else run.network,
        "pull_secrets": [] if options.get("pull_secrets") else run.pull_secrets,
        "rdma_resource": None if options.get("rdma_resource") else run.rdma_resource,
        "secrets": [e for e in run.secrets if e in own and e not in (*unasked, _API_KEY)],
        "host_env": [each for each in run.host_env if each in own],
    }
    dropped = [] if is_trusted else [e for e in unasked if e in own and e not in run.host_env]
    passed = [each for each in service.passed if each not in dropped or each == _API_KEY]
    # Without its key, a server would answer anyone who can reach its port.
    has_key = (service.is_server or _API_KEY in service.passed) and _API_KEY not in service.env
    lists = ("devices", "groups", "security_opt")
    granted = {
        **{key: list(dict.fromkeys(getattr(usual, key) + getattr(run, key))) for key in lists},
        **{key: getattr(run, key) or getattr(usual, key) for key in ("gpus", "resource")},
        "ipc": "host" if usual.ipc == "host" else run.ipc,
    }
    if run.accelerators is None and (usual.gpus or usual.devices):
        granted["accelerators"] = service.flags.ranks_per_node(service.nodes)
    service = dataclasses.replace(
        service,
        run=run.model_copy(update=granted),
        network=service.network or usual.network,
        mounts=list(mounts.values()),
        passed=list(dict.fromkeys([*passed, _API_KEY])) if has_key else passed,
        is_confined=True,
    )
    if not is_trusted and cache != "download":
        service = with_own_cache(service, is_here=cache == "here" or service.names_cache)
    asks = [*_beyond(run.model_copy(update=asked), usual), *_exposed_token(service)]
    if has_key and os.environ.get(_API_KEY) and _API_KEY not in (options.get("env") or ()):
        asks.append(f"the variable {_API_KEY}, without which its server would be open to anyone")
    return dataclasses.replace(service, asks=list(dict.fromkeys(asks)))


def _exposed_token(service: Service) -> Iterator[str]:
    """A machine may be set up to keep it among the models."""
    token = token_file().resolve()
    for each in service.cache_mounts:
        if os.path.exists(token) and token.is_relative_to(os.path.realpath(each.host)):
            yield f"your saved Hugging Face token, which is in {each.host!r}"


def _beyond(run: Run, usual: Run) -> Iterator[str]:
    for key, value in run.model_dump(exclude=set(_HARMLESS)).items():
        called, free = _CALLED.get(key, key), [] if key == "secrets" else getattr(usual, key)
        if isinstance(value, list):
            yield from (f"{called} {each}" for each in value if each not in free)
        elif isinstance(value, dict):
            yield from (f"{called} {name}={each}" for name, each in value.items())
        elif value not in (free, Run.model_fields[key].default):
            yield called if value is True else f"{called} {value}"


def listed(service: Service) -> list[str]:
    """Return the lines that name what the image asks for, or none."""
    heading = f"{service.image} asks for more host access than its chip normally needs:"
    return [heading, *(f"  {each}" for each in service.asks)] if service.asks else []


def require_trust(service: Service, options: RunOptions) -> None:
    trust, text = options.get("trust"), "\n".join(listed(service))
    if text and not (trust(text) if callable(trust) else trust):
        raise Failure(
            "not started: you declined the host access that the image asks for"
            if callable(trust)
            else f"{text}\nIf you trust the image's publisher, pass --trust to allow that."
        )


def withheld(service: Service) -> Iterator[Remark]:
    """Name the usual secrets that are set here, and that the image does not get."""
    for name in Run().secrets if service.is_confined else ():
        if os.environ.get(name) and name not in (*service.passed, *service.env):
            yield Remark.warning(
                f"{name} is set in your shell, but is not passed to a published image; add `-e "
                f"{name}` to pass it"
            )
