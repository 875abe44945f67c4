"""A run is all that is known of a script that has finished or been stopped."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from vllm_images.capture.inside.protocol import ChangedFile, ScriptOutcome
from vllm_images.capture.secrets import Secrets, find_secrets

Laid = Mapping[str, bytes]  # by path in the container


class Files(Protocol):
    def read(self, path: str) -> bytes | None: ...

    def exists(self, path: str) -> bool: ...


@dataclass(frozen=True)
class Overlaid:
    base: Files
    laid: Laid

    def read(self, path: str) -> bytes | None:
        return self.laid[path] if path in self.laid else self.base.read(path)

    def exists(self, path: str) -> bool:
        return path in self.laid or self.base.exists(path)


@dataclass(frozen=True)
class ScriptRun:
    outcome: ScriptOutcome
    before: Files  # the base's
    after: Files
    given: Mapping[str, str] = field(default_factory=dict)  # by --env
    source: str = ""  # the text of the script and its libraries
    has_network: bool = False

    @cached_property
    def secrets(self) -> Secrets:
        return find_secrets(self.outcome, self.given, self.source)

    @cached_property
    def own_files(self) -> dict[str, ChangedFile]:
        """Return the files that the base does not have as they are now."""
        return self.outcome["copied"] | self.outcome["changed"]

    def real(self, path: str) -> str:
        """Return an absolute path with the container's links followed."""
        real = "/"
        for part in path.split("/"):
            real = posixpath.normpath(posixpath.join(real, part))
            real = self.outcome["links"].get(real, real)
        return real

    def content(self, path: str) -> bytes | None:
        return self.after.read(self.real(path))

    def package_path(self, path: str) -> str | None:
        """Return the name that a patch has for a file, if it is in an installed package."""
        folder = path
        while (folder := posixpath.dirname(folder)) != "/":
            if folder in self._packages:
                return self._packages[folder] + path[len(folder) :]
        return None

    @cached_property
    def _packages(self) -> dict[str, str]:
        return {root: name for name, root in self.outcome["roots"].items()}
