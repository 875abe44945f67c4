"""Work out from a recipe where vLLM will look for each config.json."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vllm_images.catalog.lock import ModelKey
from vllm_images.catalog.mounts import Mount
from vllm_images.catalog.process import Server
from vllm_images.catalog.recipes import Recipe
from vllm_images.models.location import locate_model

_NOT_CHECKPOINTS = ("ngram", "[ngram]", "ngram_gpu", "suffix", "extract_hidden_states")
# With no `model`, vLLM looks for these in the target's subfolder of the method's name.
BUNDLED = ("eagle", "eagle3", "dflash", "dspark", "medusa", "mlp_speculator", "draft_model")
_UNREADABLE = {
    "store": "{} is in object storage, which vllm-images does not read",
    "gguf": "{} is a GGUF model, which has no config.json",
    "modelscope": "{} comes from ModelScope, which vllm-images does not read",
    "redirected": "VLLM_MODEL_REDIRECT_PATH may redirect {}",
}


class ConfigPlace(NamedTuple):
    name: str  # the model, for the user
    key: ModelKey
    folder: Path | None = None  # where it would be on this machine
    is_on_hub: bool = False
    unreadable: str = ""  # why its config cannot be had from anywhere
    endpoint: str | None = None  # the hub that the recipe names
    is_optional: bool = False  # vLLM looks here, but the recipe does not say that it exists


def model_place(recipe: Recipe, server: Server, root: Path) -> ConfigPlace:
    source = flag_text(server.flags.get("hf-config-path")) or server.model
    key = ModelKey(source, flag_text(server.flags.get("revision")))
    return _place(server.model, key, recipe, server, root)


def tokenizer_place(recipe: Recipe, server: Server, root: Path) -> ConfigPlace:
    """vLLM takes the model's revision for a tokenizer that has none of its own."""
    name, flags = flag_text(server.flags.get("tokenizer")) or server.model, server.flags
    key = ModelKey(name, flag_text(flags.get("tokenizer-revision") or flags.get("revision")))
    return _place(name, key, recipe, server, root)


def draft_place(recipe: Recipe, server: Server, root: Path) -> ConfigPlace | None:
    """Return None where the draft has no config.json of its own."""
    if (key := draft_key(server)) is None:
        return None
    if not key.subfolder:
        return _place(key.name, key, recipe, server, root)
    place = _place(f"{key.name}/{key.subfolder}", key, recipe, server, root)
    return place._replace(is_optional=not flag_text(server.flags.speculation.get("subfolder")))


def draft_key(server: Server) -> ModelKey | None:
    """Return the draft's checkpoint, if the method has one."""
    settings = server.flags.speculation
    if settings.get("method") == "custom_class":
        return None
    if name := flag_text(settings.get("model")):
        return (
            None
            if name in _NOT_CHECKPOINTS
            else ModelKey(name, flag_text(settings.get("revision")))
        )
    named, method = flag_text(settings.get("subfolder")), settings.get("method")
    if not named and method not in BUNDLED:
        return None
    subfolder = str(PurePosixPath(named or str(method)))
    return ModelKey(server.model, flag_text(server.flags.get("revision")), subfolder)


def _place(name: str, key: ModelKey, recipe: Recipe, server: Server, root: Path) -> ConfigPlace:
    source, env = key.name, recipe.values.env
    if (form := server.flags.get("config-format", "auto")) not in ("auto", "hf"):
        return ConfigPlace(name, key, unreadable=f"{source} has its config in the {form} format")
    kind, mount = locate_model(source, env, map(Mount.parse, recipe.values.run.mounts))
    if re.search(r"\.gguf$|^[\w./-]+:[\w-]+$", source) and kind != "store" and source[0] != "/":
        kind = "gguf"
    if kind in ("store", "gguf"):
        return ConfigPlace(name, key, unreadable=_UNREADABLE[kind].format(source))
    if mount and mount.is_volume:
        cause = (
            f"{source} is in the Docker volume {mount.host.partition('/')[0]}, which vllm-images "
            "does not read"
        )
        return ConfigPlace(name, key, unreadable=cause)
    # The key keeps its ~, so that the lock is the same for every user.
    path, here = (mount.host, mount.expanded().host) if mount else (source, source)
    folder = root / here / (key.subfolder or "")
    if kind == "path" or os.path.isfile(folder / "config.json"):
        # Two recipes may mount different models at one path, so the host's path is the key.
        return ConfigPlace(name, key._replace(name=path), folder)
    if kind != "hub":
        return ConfigPlace(name, key, unreadable=_UNREADABLE[kind].format(source))
    return ConfigPlace(name, key, is_on_hub=True, endpoint=env.get("HF_ENDPOINT"))


def flag_text(value: object) -> str | None:
    return None if value is None or value == "" else str(value)
