"""A run is what a script did to a base. An image's layers and mounted files are told as one."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from vllm_images.capture.inside.protocol import ChangedFile, ScriptOutcome
from vllm_images.capture.secrets import Secrets, find_secrets
from vllm_images.oci.stack import Stack

Laid = Mapping[str, bytes]  # by path in the container


NOTHING_RAN = ScriptOutcome(
    code=0,
    log="",
    context="/.none",
    start_env={"HOME": "/root"},
    servers=[],
    calls=[],
    exits=[],
    roots={},
    sites=[],
    installed=[],
    removed=[],
    edited=[],
    changed={},
    refused={},
    deleted=[],
    copied={},
    linked=[],
    links={},
)


class Files(Protocol):
    def read(self, path: str) -> bytes | None: ...

    def exists(self, path: str) -> bool: ...


@dataclass(frozen=True)
class Overlaid:
    base: Files | None
    laid: Laid

    def read(self, path: str) -> bytes | None:
        return self.base.read(path) if self.base and path not in self.laid else self.laid.get(path)

    def exists(self, path: str) -> bool:
        return path in self.laid or (self.base is not None and self.base.exists(path))


@dataclass(frozen=True)
class StackFiles:
    stack: Stack

    def read(self, path: str) -> bytes | None:
        return self.stack.read(path)

    def exists(self, path: str) -> bool:
        return self.stack.is_file(path) or self.stack.is_dir(path)


@dataclass(frozen=True)
class ScriptRun:
    outcome: ScriptOutcome
    before: Files  # the base's
    after: Files
    given: Mapping[str, str] = field(default_factory=dict)  # by --env
    source: str = ""  # the text of the script and its libraries
    has_network: bool = False
    subject: str = "the script"  # what made the changes, as messages name it
    follow: Callable[[str], str] | None = None  # resolves links, where the outcome has none

    @cached_property
    def secrets(self) -> Secrets:
        return find_secrets(self.outcome, self.given, self.source)

    @cached_property
    def own_files(self) -> dict[str, ChangedFile]:
        """Return the files that the base does not have as they are now."""
        return self.outcome["copied"] | self.outcome["changed"]

    def real(self, path: str) -> str:
        """Return an absolute path with the container's links followed."""
        if self.follow:
            return self.follow(path)
        real = "/"
        for part in path.split("/"):
            real = posixpath.normpath(posixpath.join(real, part))
            real = self.outcome["links"].get(real, real)
        return real

    def content(self, path: str) -> bytes | None:
        return self.after.read(self.real(path))

    def package_path(self, path: str) -> str | None:
        return package_path(self.packages, path)

    @cached_property
    def packages(self) -> dict[str, str]:
        return {root: name for name, root in self.outcome["roots"].items()}


def package_path(packages: Mapping[str, str], path: str) -> str | None:
    """Return the name that a patch has for a file, if it is in a package. Those are by folder."""
    folder = path
    while (folder := posixpath.dirname(folder)) != "/":
        if folder in packages:
            return packages[folder] + path[len(folder) :]
    return None
