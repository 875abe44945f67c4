"""Tell from the disk alone whether a checkpoint is there."""

import json
import os
import re
from pathlib import Path

from vllm_images.models.hub_settings import snapshot_in
from vllm_images.models.needs import Elsewhere, Need, OnHub
from vllm_images.models.selection import WEIGHTS, select

_SHARD = re.compile(r".*-\d+-of-(\d+)\.\w+")


def whole_copy(need: Need, source: OnHub | Elsewhere) -> Path | None:
    """Return the folder that holds all of the checkpoint's weights, if there is one."""
    folder = snapshot_in(source.cache, need.key) if isinstance(source, OnHub) else source.folder
    return folder if folder and _is_whole(folder, need) else None


def _is_whole(folder: Path, need: Need) -> bool:
    if os.path.isfile(folder):  # as a GGUF model is
        return True
    try:
        names = [name for name in os.listdir(folder) if os.path.isfile(folder / name)]
    except OSError:
        return False
    if not need.load_format:
        return bool(names)
    at_top = need._replace(key=need.key._replace(subfolder=None))
    weights = [name for name in select(names, at_top) if name.endswith(WEIGHTS)]
    if not {"config.json", "params.json"} & set(names):
        return False
    for index in (name for name in names if name.endswith(".index.json")):
        if (shards := _listed(folder / index)) and all(os.path.isfile(folder / s) for s in shards):
            return True
        # An index of another format says nothing of these weights.
        if shards & set(weights) or (shards and not _has_main_file(weights)):
            return False
    shards_of = [match for name in weights if (match := _SHARD.fullmatch(name))]
    return bool(weights) and all(len(shards_of) >= int(match[1]) for match in shards_of)


def _has_main_file(weights: list[str]) -> bool:
    return any(name.startswith(("model", "pytorch_model", "consolidated")) for name in weights)


def _listed(index: Path) -> set[str]:
    try:
        return set(map(str, json.loads(index.read_bytes())["weight_map"].values()))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return set()
