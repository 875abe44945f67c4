"""Hold an image's merged directories and chosen files as one run of bytes, read piece by piece.

The pieces come first, then a JSON table of where each lies, then that table's length. The same
image and choice of files always give the same bytes, so a lock can pin them.
"""

import json
from collections.abc import Iterable, Iterator

from vllm_images.oci.image import canonical_json
from vllm_images.oci.table import Entry, Merged

_LENGTH_BYTES = 8
Children = dict[str, Merged]


class Summary:
    def __init__(self, data: memoryview) -> None:
        length = int.from_bytes(data[-_LENGTH_BYTES:])
        self._data = data
        self._table = json.loads(bytes(data[-_LENGTH_BYTES - length : -_LENGTH_BYTES]))
        self._folders: dict[str, Children] = {}

    def children(self, folder: str) -> Children:
        if folder not in self._folders:
            listed = json.loads(self._piece(folder) or b"{}")
            self._folders[folder] = {
                name: Merged(Entry(*entry), tuple(layers))
                for name, (entry, layers) in listed.items()
            }
        return self._folders[folder]

    def content(self, file: Merged) -> bytes | None:
        return self._piece(_key(file))

    def folders_named(self, name: str) -> list[str]:
        return [key for key in self._table if key.endswith(f"/{name}")]

    def _piece(self, key: str) -> bytes | None:
        start, size = self._table.get(key, (None, 0))
        return None if start is None else bytes(self._data[start : start + size])


def encode(
    folders: Iterable[tuple[str, Children]], files: Iterable[tuple[Merged, bytes]]
) -> Iterator[bytes]:
    def pieces() -> Iterator[tuple[str, bytes]]:
        yield from ((path, canonical_json(children)) for path, children in folders if children)
        yield from ((_key(file), content) for file, content in files)

    table: dict[str, tuple[int, int]] = {}
    position = 0
    for key, piece in pieces():
        if key not in table:  # hard links share their content
            table[key] = position, len(piece)
            position += len(piece)
            yield piece
    yield (written := canonical_json(table))
    yield len(written).to_bytes(_LENGTH_BYTES)


def _key(file: Merged) -> str:
    return f"{file.layers[0]}:{file.entry.number}"
