"""Tell from the disk alone whether a checkpoint is there."""

import os
import re
from pathlib import Path

from vllm_images.models.checkpoints import Elsewhere, OnHub, RequiredCheckpoint
from vllm_images.models.hub_settings import snapshot_in
from vllm_images.models.selection import WEIGHTS, select
from vllm_images.models.shards import read_shards, weight_map
from vllm_images.models.sizes import INDEX

_SHARD = re.compile(r".*-\d+-of-(\d+)\.\w+")


def whole_copy(checkpoint: RequiredCheckpoint, source: OnHub | Elsewhere) -> Path | None:
    """Return the folder that holds all of the checkpoint's weights, if there is one."""
    folder = (
        snapshot_in(source.cache, checkpoint.key) if isinstance(source, OnHub) else source.folder
    )
    others = () if isinstance(source, OnHub) else source.other_folders
    return next((each for each in (folder, *others) if each and _is_whole(each, checkpoint)), None)


def _is_whole(folder: Path, checkpoint: RequiredCheckpoint) -> bool:
    if os.path.isfile(folder):  # as a GGUF model is
        return True
    names = _files_in(folder)
    if not checkpoint.load_format:
        return bool(names)
    has_config = bool({"config.json", "params.json"} & set(names))
    has_weights = bool(_weights(names, checkpoint)) and not lacking_shard(folder, checkpoint)
    return has_config and has_weights and not damaged_shard(folder, checkpoint)


def damaged_shard(folder: Path, checkpoint: RequiredCheckpoint) -> str:
    loaded = _listed(folder / INDEX) or _weights(_files_in(folder), checkpoint)
    return read_shards(folder, loaded).damage if checkpoint.load_format else ""


def lacking_shard(folder: Path, checkpoint: RequiredCheckpoint) -> str | None:
    """Say which shard is not there, by an index or by the numbers in the shards' names."""
    names = _files_in(folder)
    weights = _weights(names, checkpoint)
    for index in (name for name in names if name.endswith(".index.json")):
        shards = _listed(folder / index)
        lacking = sorted(each for each in shards if not os.path.isfile(folder / each))
        if shards and not lacking:
            return None
        # An index of another format says nothing of these weights.
        if shards & set(weights) or (shards and not _has_main_file(weights)):
            return f"{lacking[0]}, which {index} names"
    numbered = [match for name in weights if (match := _SHARD.fullmatch(name))]
    count = max((int(match[1]) for match in numbered), default=0)
    return f"{count - len(numbered)} of its {count} shards" if len(numbered) < count else None


def _files_in(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if os.path.isfile(folder / name)]
    except OSError:
        return []


def _weights(names: list[str], checkpoint: RequiredCheckpoint) -> list[str]:
    at_top = checkpoint._replace(key=checkpoint.key._replace(subfolder=None))
    return [name for name in select(names, at_top) if name.endswith(WEIGHTS)]


def _has_main_file(weights: list[str]) -> bool:
    return any(name.startswith(("model", "pytorch_model", "consolidated")) for name in weights)


def _listed(index: Path) -> set[str]:
    try:
        return set(weight_map(index.read_bytes()).values())
    except OSError:
        return set()
