"""Read what a checkpoint's index and its shards' headers say of the tensors."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_POINTER = b"version https://git-lfs"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Shards(NamedTuple):
    damage: str = ""  # to the first file that is there, but does not hold its weights
    f32_bytes: int | None = None  # None unless every header can be read


def weight_map(index: bytes) -> dict[str, str]:
    """Return each tensor's file, or nothing if the index is malformed."""
    try:
        return {tensor: str(file) for tensor, file in json.loads(index)["weight_map"].items()}
    except _MALFORMED:
        return {}


def read_shards(folder: Path, names: Iterable[str]) -> Shards:
    sizes = []
    for name in sorted(names):
        try:
            shard = _shard(folder / name)
        except (OSError, *_MALFORMED):
            shard = Shards()
        if shard.damage:
            return shard
        sizes.append(shard.f32_bytes)
    return Shards(f32_bytes=sum(filter(None, sizes)) if sizes and None not in sizes else None)


def _shard(path: Path) -> Shards:
    with path.open("rb") as file:
        start, size = file.read(len(_POINTER)), path.stat().st_size
        if start == _POINTER:
            return Shards(f"a Git LFS pointer in place of {path.name}; run `git lfs pull` there")
        header = int.from_bytes(start[:8], "little")
        if path.suffix != ".safetensors" or start[8:9] != b"{" or header >= _MAX_HEADER_BYTES:
            return Shards()
        file.seek(8)
        tensors = json.loads(file.read(header)) if size >= 8 + header else {}
    tensors.pop("__metadata__", None)
    spans = [(each.get("dtype"), *each["data_offsets"]) for each in tensors.values()]
    if size < 8 + header + max((end for *_, end in spans), default=0):
        return Shards(f"only the first {size:,} bytes of {path.name}; download it again")
    return Shards(f32_bytes=sum(end - begin for kind, begin, end in spans if kind == "F32"))
