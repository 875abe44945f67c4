"""Tell where vLLM gets a model of a given name from."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from vllm_images.catalog.mounts import Mount

GGUF = re.compile(r"(\w[\w.-]*/[\w.-]+)(?::([\w-]+)|/(.+\.gguf))")
_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


class ModelLocation(NamedTuple):
    kind: Literal["store", "path", "redirected", "modelscope", "gguf", "hub"]
    mount: Mount | None = None  # that holds a path, narrowed to it


class ModelCache(NamedTuple):
    name: str  # its folder under ~/.cache
    variable: str

    @property
    def path(self) -> str:
        return f"/cache/{self.name}"


HUB_CACHE = ModelCache("huggingface", "HF_HOME")
MODELSCOPE_CACHE = ModelCache("modelscope", "MODELSCOPE_CACHE")


def locate_model(name: str, env: Mapping[str, str], mounts: Iterable[Mount]) -> ModelLocation:
    if "://" in name:
        return ModelLocation("store")
    if not _REPOSITORY.fullmatch(name) and not GGUF.fullmatch(name):
        return ModelLocation("path", mount_of(name, mounts))
    if env.get("VLLM_MODEL_REDIRECT_PATH"):
        return ModelLocation("redirected")
    if model_cache(env) == MODELSCOPE_CACHE:
        return ModelLocation("modelscope")
    return ModelLocation("gguf" if GGUF.fullmatch(name) else "hub")


def model_cache(env: Mapping[str, str]) -> ModelCache:
    uses_modelscope = env.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true")
    return MODELSCOPE_CACHE if uses_modelscope else HUB_CACHE


def mount_of(path: str, mounts: Iterable[Mount]) -> Mount | None:
    """Return the deepest mount that holds a container's path, narrowed to that path."""
    inside = PurePosixPath(os.path.normpath(path))
    hosts = {PurePosixPath(each.path): each.host for each in mounts}
    point = next((each for each in (inside, *inside.parents) if each in hosts), None)
    return Mount(str(hosts[point] / inside.relative_to(point)), path) if point else None
