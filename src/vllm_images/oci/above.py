"""Show an image as a few layers above a base, so that the base's own layers need no reading."""

import functools
import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from posixpath import dirname, join
from typing import TYPE_CHECKING, NamedTuple

from vllm_images.cache import Cache
from vllm_images.oci.listing import KeepEntry, Listing
from vllm_images.oci.stack import Stack
from vllm_images.oci.summary import Children
from vllm_images.oci.table import Entry, Merged
from vllm_images.oci.tar_reader import MAX_READ_BYTES, Header

if TYPE_CHECKING:
    from vllm_images.oci.entries import Visit

_SMALL_FILE = 1 << 20
_KEPT_BYTES = 256 << 20  # of a layer; any other file costs a second pass


class Measure(NamedTuple):
    size: int
    sha256: bytes  # empty for a file that is too large to read


class MeasuredListing(Listing):
    """This also keeps each file's size and hash, and the content of small ones."""

    def __init__(self, name: str, chunks: Callable[[], Iterable[bytes]], cache: Cache) -> None:
        super().__init__(name, chunks, cache, lambda *_: False)
        self.key += " measured"

    def measure(self, number: int) -> Measure:
        query = "SELECT size, sha256 FROM measures WHERE number = ?"
        return Measure(*self.load(frozenset()).execute(query, (number,)).fetchone())

    def visitor(self, database: sqlite3.Connection, keep: KeepEntry) -> "Visit":
        from vllm_images.oci.unpack import Unpacker

        def keep_small(path: str, number: int, header: Header) -> bool:
            fits = header.size <= _SMALL_FILE and unpacker.kept < _KEPT_BYTES
            return fits or keep(path, number, header)

        def add(path: str, header: Header, read: Callable[[], bytes]) -> None:
            unpacker.add(path, header, read := functools.cache(read))
            if header.kind == "file":
                digest = hashlib.sha256(read()).digest() if header.size <= MAX_READ_BYTES else b""
                row = (unpacker.number, header.size, digest)
                database.execute("INSERT INTO measures VALUES (?, ?, ?)", row)

        database.execute("CREATE TABLE measures (number INTEGER PRIMARY KEY, size, sha256)")
        unpacker = Unpacker(database, keep_small)
        return add


class Above(Stack):
    def __init__(self, below: Stack, own: Sequence[MeasuredListing]) -> None:
        super().__init__([*below.listings, *own], below.folders)
        self.below, self.own, self.first = below, own, len(below.listings)

    def is_own(self, node: Merged) -> bool:
        return node.layers[0] >= self.first

    def measure(self, node: Merged) -> Measure:
        """The node must be a file of its own layers."""
        return self.own[node.layers[0] - self.first].measure(node.entry.number)

    def node(self, path: str) -> Merged | None:
        if path not in self._nodes:
            parent = self.node(dirname(path))
            layers = parent.layers if parent and parent.entry.kind == "dir" else ()
            self._nodes[path] = self._merge(self._entries(path, layers))
        return self._nodes[path]

    def children(self, folder: str, node: Merged) -> Children:
        names = set(self.below.listdir(folder) if node.layers[-1] < self.first else ())
        for layer in (each for each in node.layers if each >= self.first):
            names.update(self.listings[layer].entries_in(folder, self.folders))
        return {name: child for name in sorted(names) if (child := self.node(join(folder, name)))}

    def changes(self, folder: str = "/") -> Iterator[tuple[str, Merged | None]]:
        """Yield each file and link that its own layers write, or with no node, that they delete."""
        node = self.node(folder)
        now = self.children(folder, node) if node and node.entry.kind == "dir" else {}
        old = self.below.node(folder)
        was = self.below.children(folder, old) if old and old.entry.kind == "dir" else {}
        for name in sorted((now.keys() | was.keys()) - {"__pycache__"}):
            path, new = join(folder, name), now.get(name)
            kinds = [each and each.entry.kind for each in (new, was.get(name))]
            if new and not self.is_own(new):
                continue
            if "dir" in kinds:
                yield from self.changes(path)
            if new and kinds[0] != "dir":
                yield path, new
            elif kinds[1] not in (None, "dir"):
                yield path, None

    def versions(self, path: str) -> Iterator[bytes]:
        """Yield what each of its own layers wrote to a path."""
        for listing in self.own:
            if (entry := listing.entry(path, self.folders)) and entry.kind == "file":
                yield listing.content(entry.number, self.folders)

    def _entries(self, path: str, layers: Sequence[int]) -> Iterator[tuple[int, Entry | None]]:
        for layer in (each for each in layers if each >= self.first):
            yield layer, self.listings[layer].entry(path, self.folders)
        if layers and layers[-1] < self.first and (old := self.below.node(path)):
            yield from ((layer, old.entry._replace(opaque=False)) for layer in old.layers)

    def _summarised(self, file: Merged) -> bytes | None:
        summary = self.below.summary
        return summary.content(file) if summary and not self.is_own(file) else None

    def script(self, path: str) -> str:
        node = self.node(self.realpath(path))
        if node and not self.is_own(node) and self.below.is_file(path):
            return self.below.script(self.realpath(path))
        return super().script(path)
