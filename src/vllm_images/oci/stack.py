"""Show the filesystem that a stack of layers makes, as overlayfs would. Layers load on demand."""

from collections.abc import Iterable, Mapping, Sequence
from posixpath import dirname, join
from typing import Any, NamedTuple

from vllm_images.oci.listing import Listing
from vllm_images.oci.streams import in_parallel
from vllm_images.oci.table import Entry, follow

_PARALLEL_LAYERS = 3


class Merged(NamedTuple):
    entry: Entry
    layers: tuple[int, ...]  # a file's layer, or all that a directory merges; topmost first


class Stack:
    def __init__(self, listings: Sequence[Listing], folders: Iterable[str]) -> None:
        """`folders` names the directories whose files are worth keeping while a layer is read."""
        self.listings = listings
        self.folders = frozenset(folders)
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
            is_inside = parent is not None and parent.entry.kind == "dir"
            self._nodes[path] = self._merge(path, parent.layers) if parent and is_inside else None
        return self._nodes[path]

    def signposts(self, paths: Iterable[str]) -> dict[str, Any]:
        """Return enough for a later run to reach these paths without the layers that pass by."""
        passed = set()

        def link_at(path: str) -> str | None:
            passed.add(path)
            return self._link_at(path)

        for path in paths:
            follow(path, link_at)
        nodes = {path: self.node(path) for path in sorted(passed)}
        return {
            path: node and [list(node.entry), list(node.layers)] for path, node in nodes.items()
        }

    def use_signposts(self, signposts: Mapping[str, Any]) -> None:
        for path, node in signposts.items():
            self._nodes[path] = node and Merged(Entry(*node[0]), tuple(node[1]))

    def realpath(self, path: str) -> str:
        return follow(path, self._link_at)

    def is_file(self, path: str) -> bool:
        return self._of_kind(path, "file") is not None

    def is_dir(self, path: str) -> bool:
        return self._of_kind(path, "dir") is not None

    def read(self, path: str) -> bytes | None:
        node = self._of_kind(path, "file")
        return node and self.listings[node.layers[0]].content(node.entry.number, self.folders)

    def prefetch(self, paths: Iterable[str]) -> None:
        """Get ready to read these files, in at most one pass over each layer."""
        nodes = [node for path in paths if (node := self._of_kind(path, "file"))]
        for layer in {node.layers[0] for node in nodes}:
            numbers = {node.entry.number for node in nodes if node.layers[0] == layer}
            self.listings[layer].keep_too(numbers, self.folders)

    def script(self, path: str) -> str:
        """Return a script's text. A listing keeps every small program, so any other is a binary."""
        node = self._of_kind(path, "file")
        content = node and self.listings[node.layers[0]].kept(node.entry.number, self.folders)
        return content.decode("utf-8", "replace") if content and content[:2] == b"#!" else ""

    def packages_named(self, name: str) -> list[str]:
        """Return every folder of this name that has an __init__.py, wherever it is."""
        found = (each.folders_with(f"{name}/__init__.py", self.folders) for each in self.listings)
        folders = {self.realpath(folder) for listed in found for folder in listed}
        return sorted(folder for folder in folders if self.is_file(f"{folder}/__init__.py"))

    def listdir(self, path: str) -> list[str]:
        folder, node = self.realpath(path), self._of_kind(path, "dir")
        layers = node.layers if node else ()
        names = {name for at in layers for name in self.listings[at].names(folder, self.folders)}
        return sorted(name for name in names if self.node(join(folder, name)))

    def _of_kind(self, path: str, kind: str) -> Merged | None:
        node = self.node(self.realpath(path))
        return node if node and node.entry.kind == kind else None

    def _link_at(self, path: str) -> str | None:
        node = self.node(path)
        return node.entry.link if node and node.entry.kind == "symlink" else None

    def _merge(self, path: str, layers: Iterable[int]) -> Merged | None:
        found: list[tuple[int, Entry]] = []
        for layer in layers:
            entry = self.listings[layer].entry(path, self.folders)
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
