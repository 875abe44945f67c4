"""Speak to a vLLM server through the runtime's relay."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from vllm_images.errors import Failure
from vllm_images.measuring.counters import Counters, read_counters

NO_COUNTERS = "the server has no counters at /metrics, as under --disable-log-stats"


class Reply(NamedTuple):
    path: str
    status: int  # 0 if there was no answer
    text: str

    @property
    def is_refusal(self) -> bool:
        return self.status in (400, 422)

    @property
    def complaint(self) -> str:
        outcome = f"answered {self.status}" if self.status else "did not answer"
        return f"{self.path} {outcome}: {' '.join(self.text.split())[:300]}"

    def pick(self, *keys: str | int) -> Any:
        """Return one value of a successful answer's JSON."""
        if self.status != 200:
            raise Failure(self.complaint)
        try:
            value = json.loads(self.text)
            for key in keys:
                value = value[key]
        except (ValueError, LookupError, TypeError):
            raise Failure(f"there is no {keys[-1]} in what {self.complaint}") from None
        return value


class Batch(NamedTuple):
    replies: list[Reply]
    seconds: float
    speculates: bool  # by the command that the launcher started


@dataclass(frozen=True)
class Client:
    relay: Callable[[dict[str, Any]], dict[str, Any]]
    config: str | None = None  # the server's --config file, which may hold its key

    def send(self, path: str, bodies: Sequence[object] = (None,), concurrency: int = 1) -> Batch:
        requests = [[path, body] for body in bodies]
        got = self.relay({"requests": requests, "concurrency": concurrency, "config": self.config})
        replies = [Reply(path, status, text) for status, text in got["replies"]]
        return Batch(replies, got["seconds"], got["speculates"])

    def model(self) -> str:
        return str(self.send("/v1/models").replies[0].pick("data", 0, "id"))

    def counters(self) -> Counters | None:
        (reply,) = self.send("/metrics").replies
        return read_counters(reply.text) if reply.status == 200 else None
