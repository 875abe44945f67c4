"""Give a named image a cache of its own, with only the models that it serves, read-only."""

from dataclasses import replace
from pathlib import Path

from vllm_images.deploy.service import Service
from vllm_images.models.checkpoints import OnHub
from vllm_images.models.hub_settings import repository_in
from vllm_images.models.presence import whole_copy

_OFFLINE = "HF_HUB_OFFLINE"


def with_own_cache(service: Service, is_here: bool) -> Service:
    """`is_here` says that the server's machine has the cache that this one has."""
    if not (is_here and (view := service.server_view)):
        return replace(service, read_only_models={})
    # Only the user's own folders count, and not the one that the image can write to.
    shared = {Path(each.host): each.path for each in service.cache_mounts}
    top = service.env[service.cache.variable]
    models, is_whole, waiting = {}, True, view.checkpoints()
    for checkpoint in waiting:
        source = view.source(checkpoint)
        if not (folder := whole_copy(checkpoint, source)):
            is_whole &= checkpoint.is_optional
            continue
        waiting += [e for e in view.named_in(folder, checkpoint.role) if e not in waiting]
        if isinstance(source, OnHub):
            folder = repository_in(source.cache, checkpoint.key.name)
        for host, path in shared.items():
            is_own = str(host) == service.cache_folder + service.own_home
            if host in folder.parents and ".." not in folder.parts and not is_own:
                models[f"{path.removeprefix(top)}/{folder.relative_to(host)}"] = str(folder)
    # Online, vLLM would try to write a newer commit into a read-only folder.
    is_offline = models and is_whole and _OFFLINE not in service.server_env
    env = service.env | {_OFFLINE: "1"} if is_offline else service.env
    return replace(service, read_only_models=models, env=env)
