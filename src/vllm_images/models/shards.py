"""Read what a checkpoint's index and its shards' headers say of the shards."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_POINTER = b"version https://git-lfs"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def named_by(index: bytes) -> set[str]:
    try:
        return set(map(str, json.loads(index)["weight_map"].values()))
    except _MALFORMED:
        return set()


def damage(folder: Path, names: Iterable[str]) -> str:
    """Describe the first of these files that is there, but does not hold its weights."""
    for name in names:
        with suppress(OSError, *_MALFORMED), open(folder / name, "rb") as file:
            start, size = file.read(len(_POINTER)), (folder / name).stat().st_size
            if start == _POINTER:
                return f"a Git LFS pointer in place of {name}; run `git lfs pull` there"
            header = int.from_bytes(start[:8], "little")
            if name.endswith(".safetensors") and start[8:9] == b"{" and header < _MAX_HEADER_BYTES:
                file.seek(8)
                tensors = json.loads(file.read(header)) if size >= 8 + header else {}
                ends = (e["data_offsets"][1] for key, e in tensors.items() if key != "__metadata__")
                if size < 8 + header + max(ends, default=0):
                    return f"only the first {size:,} bytes of {name}; download it again"
    return ""
