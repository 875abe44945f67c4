"""Show a base's filesystem with files added and removed, as one more layer would."""

import io
from collections.abc import Iterable
from posixpath import basename, dirname, join
from typing import IO, NamedTuple

from vllm_images.errors import Failure
from vllm_images.installing.fetching import Fetched
from vllm_images.oci.append import MTIME
from vllm_images.oci.stack import Stack
from vllm_images.oci.table import Entry, Merged
from vllm_images.sources.wheel import read_member


class Member(NamedTuple):
    """This is a file that stays in its wheel until it is read."""

    wheel: Fetched
    name: str


class NewFile(NamedTuple):
    content: bytes | Member
    size: int
    mode: int

    def open(self) -> IO[bytes]:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        return self.content.wheel.archive.open(self.content.name)

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        return read_member(self.content.wheel.file, self.content.wheel.archive, self.content.name)


class Layered(Stack):
    def __init__(self, below: Stack) -> None:
        super().__init__([], below.folders)
        self.below = below
        self.changes: dict[str, Entry | None] = {}  # by a path that has no links on the way
        self.files: dict[str, NewFile] = {}
        self.read_below: set[str] = set()  # each file of the base whose content was needed
        self._names: dict[str, set[str]] = {}  # of what was added, by folder

    def remove(self, path: str) -> None:
        self.changes[path] = None

    def write(self, path: str, file: NewFile) -> str:
        """Add a file in place of whatever has its name, and return its path with no links."""
        path = join(folder := self.realpath(dirname(path)), basename(path))
        self._make_folder(folder)
        if (old := self.node(path)) and old.entry.kind == "dir":
            raise Failure(f"cannot write the file {path}, where the base has a folder")
        self._add(path, Entry("file", file.mode, mtime=MTIME))
        self.files[path] = file
        return path

    def node(self, path: str) -> Merged | None:
        if path not in self.changes:
            return self.below.node(path)
        entry = self.changes[path]
        return entry and Merged(entry, ())

    def read(self, path: str) -> bytes | None:
        if new := self.files.get(path := self.realpath(path)):
            return new.read()
        return self.below.read(path) if self._note_read(path) else None

    def script(self, path: str) -> str:
        if new := self.files.get(path := self.realpath(path)):
            with new.open() as file:
                return new.read().decode("utf-8", "replace") if file.read(2) == b"#!" else ""
        text = self.below.script(path) if self.is_file(path) else ""
        return text if text and self._note_read(path) else ""

    def prefetch(self, paths: Iterable[str]) -> None:
        self.below.prefetch(path for path in map(self.realpath, paths) if path not in self.changes)

    def listdir(self, path: str) -> list[str]:
        if not self.is_dir(folder := self.realpath(path)):
            return []
        names = {*self.below.listdir(folder), *self._names.get(folder, ())}
        return sorted(name for name in names if self.node(join(folder, name)))

    def folders_with(self, name: str, file: str) -> list[str]:
        new = (dirname(path) for path in self.files if path.endswith(f"/{name}/{file}"))
        folders = {*self.below.folders_with(name, file), *new}
        return sorted(each for each in folders if self.is_file(f"{each}/{file}"))

    def _note_read(self, path: str) -> bool:
        if is_there := self.is_file(path):
            self.read_below.add(path)
        return is_there

    def _make_folder(self, folder: str) -> None:
        if node := self.node(folder):
            if node.entry.kind != "dir":
                raise Failure(f"cannot make the folder {folder}, where the base has a file")
            return
        self._make_folder(dirname(folder))
        self._add(folder, Entry("dir", mtime=MTIME))

    def _add(self, path: str, entry: Entry) -> None:
        self.changes[path] = entry
        self._names.setdefault(dirname(path), set()).add(basename(path))
