"""Show the filesystem that a stack of layers makes, as overlayfs would. Layers load on demand."""

import os
from collections.abc import Iterable, Sequence
from posixpath import basename, dirname

from vllm_images.net.threads import in_parallel
from vllm_images.oci.listing import Listing
from vllm_images.oci.summary import Children, Summary
from vllm_images.oci.table import Entry, Merged, follow

# Each keeps more than a core busy, so on a small machine a third only holds up the largest.
_PARALLEL_LAYERS = 3 if (os.cpu_count() or 1) > 2 else 2


class Stack:
    def __init__(
        self, listings: Sequence[Listing], folders: Iterable[str], summary: Summary | None = None
    ) -> None:
        """`folders` names what is worth keeping while a layer is read.

        With a summary, a layer is read only for the content of a file that the summary lacks.
        """
        self.summary = summary
        self.listings = listings
        self.folders = frozenset(folders)
        self.were_read: set[str] = set()  # by a path with no links, as are the binaries
        self.binaries: set[str] = set()  # known to be no scripts
        self._nodes: dict[str, Merged | None] = {
            "/": Merged(Entry("dir"), tuple(reversed(range(len(listings)))))
        }

    def load(self, layers: Iterable[int]) -> None:
        listings = list(dict.fromkeys(self.listings[layer] for layer in layers))
        in_parallel(lambda listing: listing.load(self.folders), listings, _PARALLEL_LAYERS)

    def node(self, path: str) -> Merged | None:
        """Return what is at a path that has no links on the way."""
        if path not in self._nodes:
            parent = self.node(dirname(path))
            if parent is None or parent.entry.kind != "dir":
                found = None
            elif self.summary:
                found = self.summary.children(dirname(path)).get(basename(path))
            else:
                entries = (
                    (at, self.listings[at].entry(path, self.folders)) for at in parent.layers
                )
                found = self._merge(entries)
            self._nodes[path] = found
        return self._nodes[path]

    def children(self, folder: str, node: Merged) -> Children:
        """Return what is in the directory `node`, whose path has no links on the way."""
        if self.summary:
            return self.summary.children(folder)
        held = {at: self.listings[at].entries_in(folder, self.folders) for at in node.layers}
        names = sorted({name for entries in held.values() for name in entries})
        merged = {n: self._merge((at, each.get(n)) for at, each in held.items()) for n in names}
        return {name: child for name, child in merged.items() if child}

    def realpath(self, path: str) -> str:
        return follow(path, self._link_at)

    def is_file(self, path: str) -> bool:
        return self._of_kind(path, "file") is not None

    def is_dir(self, path: str) -> bool:
        return self._of_kind(path, "dir") is not None

    def read(self, path: str) -> bytes | None:
        if not (node := self._of_kind(path, "file")):
            return None
        self.were_read.add(self.realpath(path))
        if (content := self._summarised(node)) is not None:
            return content
        return self.listings[node.layers[0]].content(node.entry.number, self.folders)

    def prefetch(self, paths: Iterable[str]) -> None:
        """Get ready to read these files, in at most one pass over each layer."""
        nodes = [node for path in paths if (node := self._of_kind(path, "file"))]
        nodes = [node for node in nodes if self._summarised(node) is None]
        for layer in {node.layers[0] for node in nodes}:
            numbers = {node.entry.number for node in nodes if node.layers[0] == layer}
            self.listings[layer].keep_too(numbers, self.folders)

    def script(self, path: str) -> str:
        """Return a script's text. A listing keeps every small program, so any other is a binary."""
        node = self._of_kind(path := self.realpath(path), "file")
        if not node or path in self.binaries:
            return ""
        if (content := self._summarised(node)) is None:
            content = self.listings[node.layers[0]].kept(node.entry.number, self.folders) or b""
        if content[:2] != b"#!":
            self.binaries.add(path)
            return ""
        self.were_read.add(path)
        return content.decode("utf-8", "replace")

    def packages_named(self, name: str) -> list[str]:
        return self.folders_with(name, "__init__.py")

    def folders_with(self, name: str, file: str) -> list[str]:
        """Return every folder of this name that has this file, wherever it is."""
        if self.summary:
            folders = set(self.summary.folders_named(name))
        else:
            found = (each.folders_with(f"{name}/{file}", self.folders) for each in self.listings)
            folders = {self.realpath(folder) for listed in found for folder in listed}
        return sorted(folder for folder in folders if self.is_file(f"{folder}/{file}"))

    def listdir(self, path: str) -> list[str]:
        node = self._of_kind(path, "dir")
        return sorted(self.children(self.realpath(path), node)) if node else []

    def _summarised(self, file: Merged) -> bytes | None:
        return self.summary.content(file) if self.summary else None

    def _of_kind(self, path: str, kind: str) -> Merged | None:
        node = self.node(self.realpath(path))
        return node if node and node.entry.kind == kind else None

    def _link_at(self, path: str) -> str | None:
        node = self.node(path)
        return node.entry.link if node and node.entry.kind == "symlink" else None

    def _merge(self, entries: Iterable[tuple[int, Entry | None]]) -> Merged | None:
        """Merge what each layer has at one path, from the top, and stop once it is known."""
        found: list[tuple[int, Entry]] = []
        for layer, entry in entries:
            if entry is None:
                continue
            if entry.kind == "hardlink" and not found:
                return Stack(self.listings[:layer], self.folders).node(entry.link)
            if entry.kind == "dir" or not found:
                found.append((layer, entry))
            if entry.kind != "dir" or entry.opaque:
                break
        if not found or found[0][1].kind == "whiteout":
            return None
        return Merged(found[0][1], tuple(layer for layer, _ in found))
