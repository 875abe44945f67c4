"""A tree is the view of installed packages that patches and checks work on."""

import io
from typing import Protocol

# New contents by package path; None deletes the file.
Changes = dict[str, bytes | None]


class Tree(Protocol):
    """A tree gives files by paths that start with an import name, such as vllm/envs.py."""

    def read(self, path: str) -> bytes | None: ...

    def has_package(self, name: str) -> bool | None:
        """Return None where this source cannot tell, as a wheel cannot about other packages."""

    def version(self, distribution: str) -> str | None: ...


class Overlay:
    """An overlay shows a tree as it would be after some changes."""

    def __init__(self, base: Tree, changes: Changes | None = None) -> None:
        self.base = base
        self.changes: Changes = dict(changes or {})

    def read(self, path: str) -> bytes | None:
        return self.changes[path] if path in self.changes else self.base.read(path)

    def has_package(self, name: str) -> bool | None:
        return self.base.has_package(name)

    def version(self, distribution: str) -> str | None:
        return self.base.version(distribution)


def package_of(path: str) -> str:
    return path.partition("/")[0]


def to_text(data: bytes) -> str:
    """Decode so that to_bytes gives back the same bytes, whatever they are."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def split_lines(text: str) -> list[str]:
    """Return the lines with their ends. Unlike in str.splitlines, only a line feed ends one."""
    return io.StringIO(text, newline="\n").readlines()
