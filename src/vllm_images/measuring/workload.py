"""Describe the requests that a server is measured with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vllm_images.errors import BadInput
from vllm_images.measuring.prompts import BUILT_IN, Prompt, plain

# It is none of the measured prompts, or a cache would hold them. It repeats, to wake any drafter.
_WARM_UP = plain("the warm-up", "Say this five times: red green blue, red green blue, red green.")
_WARM_UP_TOKENS = 32


@dataclass(frozen=True)
class Workload:
    prompts: Sequence[Prompt] = BUILT_IN
    max_tokens: int = 128
    concurrency: int = 1
    temperature: float = 0.0

    def __post_init__(self) -> None:
        if min(self.max_tokens, self.concurrency) < 1 or not 0 <= self.temperature <= 2:
            raise BadInput(
                "--max-tokens and --concurrency must be at least 1, and --temperature between 0 "
                "and 2"
            )
        if self.concurrency > len(self.prompts):
            # Sending a prompt twice would measure the prefix cache.
            raise BadInput(
                f"--concurrency {self.concurrency} needs as many prompts, and there are "
                f"{len(self.prompts)}; give more with --prompts FILE"
            )

    def warm_up(self) -> "Workload":
        """Return a short workload with the same batch size and sampling."""
        tokens = min(self.max_tokens, _WARM_UP_TOKENS)
        return Workload([_WARM_UP] * self.concurrency, tokens, self.concurrency, self.temperature)

    def bodies(self, model: str) -> list[dict[str, Any]]:
        shared = {"model": model, "max_tokens": self.max_tokens, "temperature": self.temperature}
        return [prompt.body | shared for prompt in self.prompts]
