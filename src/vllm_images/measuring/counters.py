"""Read vLLM's counters from its Prometheus text."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

_SAMPLE = re.compile(r"(?m)^vllm:(\w+)_total(\{.*\})? (\S+)")
_POSITION = re.compile(r'[{,]position="(\d+)"')
_NAMES = (
    "request_success",
    "spec_decode_num_drafts",
    "spec_decode_num_draft_tokens",
    "spec_decode_num_accepted_tokens",
)


class Counters(NamedTuple):
    requests: int
    drafts: int
    drafted: int
    accepted: int
    by_position: dict[int, int]

    def since(self, earlier: Counters) -> Counters:
        return Counters(
            self.requests - earlier.requests,
            self.drafts - earlier.drafts,
            self.drafted - earlier.drafted,
            self.accepted - earlier.accepted,
            {at: n - earlier.by_position.get(at, 0) for at, n in self.by_position.items()},
        )


def read_counters(text: str) -> Counters | None:
    """Sum each counter over the engines. Return None if the server keeps no statistics."""
    totals, by_position = Counter[str](), Counter[int]()
    for name, labels, value in _SAMPLE.findall(text):
        if name in _NAMES:
            totals[name] += int(float(value))
        elif name == "spec_decode_num_accepted_tokens_per_pos" and (at := _POSITION.search(labels)):
            by_position[int(at[1])] += int(float(value))
    if not totals:
        return None
    requests, drafts, drafted, accepted = (totals[name] for name in _NAMES)
    return Counters(requests, drafts, drafted, accepted, dict(sorted(by_position.items())))
