"""Tell the size of a checkpoint's weights from the names and sizes of its files."""

import re
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from vllm_images.models.selection import one_format

INDEX = "model.safetensors.index.json"
_SHARD = re.compile(r"(.*?)[-_]?([0-9]+)-of-([0-9]+)\.\w+")
_NOT_LOADED = re.compile(r"(training_args|optimizer|scheduler|adapter_model|rng_state).*")


class Contents(NamedTuple):
    weight_bytes: int | None = None
    has_quantisation_file: bool | None = None  # such as hf_quant_config.json


def contents(files: Mapping[str, int], named: Set[str], is_whole: bool = False) -> Contents:
    """Count the shards that the index names, or with none, the smallest of several copies.

    Where the list `is_whole`, as the hub's is, the numbers in the shards' names may be wrong.
    """
    is_apart = any(re.fullmatch(r"[^/]*quant[^/]*\.json", each) for each in files)
    if named:
        size = sum(files[each] for each in named) if named <= files.keys() else 0
        return Contents(size or None, is_apart)
    wholes = [
        [sum(each) for count, each in copies.items() if len(each) >= count]
        or [max(map(sum, copies.values())) * is_whole]
        for copies in _sets(files).values()
    ]
    size = sum(map(min, wholes)) if all(map(min, wholes)) else 0  # or a download is not finished
    return Contents(size or None, is_apart)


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
