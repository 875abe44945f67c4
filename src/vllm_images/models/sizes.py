"""Describe a checkpoint from the names and sizes of its files."""

import re
from collections.abc import Iterable, Mapping, Set
from typing import Any

from vllm_images.catalog.lock import CheckpointFiles
from vllm_images.models.mtp import holds_mtp
from vllm_images.models.selection import one_format

INDEX = "model.safetensors.index.json"
_SHARD = re.compile(r"(.*?)[-_]?([0-9]+)-of-([0-9]+)\.\w+")
_NOT_LOADED = re.compile(r"(training_args|optimizer|scheduler|adapter_model|rng_state).*")


def listed_files(
    config: Mapping[str, Any], files: Mapping[str, int], index: Mapping[str, str], is_whole: bool
) -> CheckpointFiles:
    """Describe a checkpoint from its files' sizes and its index, which may be empty.

    Where the list `is_whole`, as the hub's is, the numbers in the shards' names may be wrong.
    """
    json_files = sorted(each for each in files if each.endswith(".json") and "/" not in each)
    named = set(index.values())
    has_mtp = holds_mtp(config, index)
    if has_mtp is False and not named.issuperset(weights_among(files)):  # another file may
        has_mtp = None
    return CheckpointFiles(
        weight_bytes=_weight_bytes(files, named, is_whole) or None,
        has_quantisation_file=any("quant" in each for each in json_files),
        has_mtp_layers=has_mtp,
        json_files=json_files,
    )


def _weight_bytes(files: Mapping[str, int], named: Set[str], is_whole: bool) -> int:
    """Count the shards that the index names, or with none, the smallest of several copies."""
    if named:
        return sum(files[each] for each in named) if named <= files.keys() else 0
    wholes = [
        [sum(each) for count, each in copies.items() if len(each) >= count]
        or [max(map(sum, copies.values())) * is_whole]
        for copies in _sets(files).values()
    ]
    return sum(map(min, wholes)) if all(map(min, wholes)) else 0  # or a download is not finished


def has_several_sets(files: Mapping[str, int]) -> bool:
    """Tell whether only an index can say which files vLLM loads."""
    return sum(map(len, _sets(files).values())) > 1


def weights_among(files: Iterable[str]) -> list[str]:
    names = [each for each in files if "/" not in each and not _NOT_LOADED.fullmatch(each)]
    chosen = one_format([each for each in names if each.endswith(".safetensors")] or names, "hf")
    return [each for each in chosen if each.endswith((".safetensors", ".bin", ".pt"))]


def _sets(files: Mapping[str, int]) -> dict[str, dict[int, list[int]]]:
    """Return the shards' sizes by the start of their names and the count that those give."""
    found: dict[str, dict[int, list[int]]] = {}
    for name in weights_among(files):
        shard = _SHARD.fullmatch(name)
        stem, count = (shard[1], int(shard[3])) if shard else (name.rpartition(".")[0], 1)
        found.setdefault(stem, {}).setdefault(count, []).append(files[name])
    return found
