"""An image starts either a vLLM server or another program."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from vllm_images.catalog.flag_view import Flags
from vllm_images.runtime.serving.argv import serve_argv
from vllm_images.runtime.serving.revisions import revision_flags


@dataclass(frozen=True)
class Server:
    model: str
    written: dict[str, Any]  # JSON values by the flags' names as typed, which is what is baked
    commits: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # from the lock

    @cached_property
    def pinned(self) -> dict[str, Any]:
        """Return the flags as vLLM gets them, with the revisions of those commits."""
        return self.written | revision_flags(self.model, self.written, self.commits)

    @cached_property
    def flags(self) -> Flags:
        return Flags(self.pinned)

    @property
    def argv(self) -> list[str]:
        return serve_argv(self.model, self.pinned)


@dataclass(frozen=True)
class Program:
    argv: list[str]
