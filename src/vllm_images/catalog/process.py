"""An image starts either a vLLM server or another program."""

from dataclasses import dataclass
from typing import Any

from vllm_images.runtime.serving.argv import serve_argv
from vllm_images.runtime.serving.endpoint import DEFAULT_PORT


@dataclass(frozen=True)
class Server:
    model: str
    flags: dict[str, Any]  # JSON values, the speculative config among them

    @property
    def argv(self) -> list[str]:
        return serve_argv(self.model, self.flags)

    @property
    def port(self) -> int:
        return int(self.flags.get("port", DEFAULT_PORT))


@dataclass(frozen=True)
class Program:
    argv: list[str]
