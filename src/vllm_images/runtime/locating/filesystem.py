"""Read an image's files by absolute path, from a container's disk or from layers outside one."""

import os
from typing import Protocol


class Filesystem(Protocol):
    """Every method follows symbolic links."""

    def read(self, path: str) -> bytes | None: ...

    def script(self, path: str) -> str:
        """Return the text of a program that starts with #!, and nothing for a binary."""

    def listdir(self, path: str) -> list[str]:
        """Return the sorted names, or none for what is not a directory."""

    def is_file(self, path: str) -> bool: ...

    def is_dir(self, path: str) -> bool: ...

    def realpath(self, path: str) -> str: ...


class Disk:
    def read(self, path: str) -> bytes | None:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            return file.read()

    def script(self, path: str) -> str:
        with open(path, "rb") as file:
            return read_text(self, path) if file.read(2) == b"#!" else ""

    def listdir(self, path: str) -> list[str]:
        try:
            return sorted(os.listdir(path))
        except OSError:
            return []

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def is_dir(self, path: str) -> bool:
        return os.path.isdir(path)

    def realpath(self, path: str) -> str:
        return os.path.realpath(path)


def read_text(filesystem: Filesystem, path: str) -> str:
    return (filesystem.read(path) or b"").decode("utf-8", "replace")
