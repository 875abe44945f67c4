"""An image starts either a vLLM server or another program."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vllm_images.catalog.flag_view import Flags
from vllm_images.runtime.serving.argv import serve_argv


@dataclass(frozen=True)
class Server:
    model: str
    written: dict[str, Any]  # JSON values by the flags' names as typed, which is what is baked

    @cached_property
    def flags(self) -> Flags:
        return Flags(self.written)

    @property
    def argv(self) -> list[str]:
        return serve_argv(self.model, self.written)


@dataclass(frozen=True)
class Program:
    argv: list[str]
