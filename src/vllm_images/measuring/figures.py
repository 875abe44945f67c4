"""Send a workload, and work out figures that cover its requests and no others."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from vllm_images.errors import Failure
from vllm_images.measuring.client import NO_COUNTERS, Client, Reply
from vllm_images.measuring.counters import Counters
from vllm_images.measuring.workload import Workload

_CHAT = "/v1/chat/completions"


class NothingAsked(Failure):
    """The server has rightly refused every prompt."""


@dataclass(frozen=True)
class Figures:
    method: str
    requests: int
    refused: list[str]  # the origin of each prompt that was left out
    tokens: int
    seconds: float
    tokens_per_second: float
    drafts: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    mean_accepted_length: float | None = None
    acceptance_by_position: list[float] | None = None


class Measured(NamedTuple):
    figures: Figures
    lacks: Mapping[str, str]  # the reason for each figure that is lacking
    replies: list[Reply]  # to each prompt


def measure(client: Client, model: str, workload: Workload, is_synthetic: bool = False) -> Measured:
    """Raise a Failure if the server errs at any request."""
    for reply in client.send(_CHAT, workload.warm_up().bodies(model), workload.concurrency).replies:
        if reply.status != 200 and "chat template" in reply.text:
            raise NothingAsked(
                "the model has no chat template; give one with -- --chat-template FILE"
            )
        if reply.is_refusal:
            raise NothingAsked(reply.complaint)
        reply.pick("usage")
    before = client.counters()
    batch = client.send(_CHAT, workload.bodies(model), workload.concurrency)
    after = client.counters()
    # A refusal, as of a prompt that is too long, takes no time.
    pairs = zip(workload.prompts, batch.replies, strict=True)
    refused = [(prompt.origin, reply) for prompt, reply in pairs if reply.is_refusal]
    answered = [reply for reply in batch.replies if not reply.is_refusal]
    lacks = {}
    if refused:
        origin, reply = refused[0]
        lacks["prompts"] = (
            f"the server refused {len(refused)} of {len(batch.replies)} prompts; for {origin}, "
            f"{reply.complaint}"
        )
    if not answered:
        raise NothingAsked(f"no prompt was answered: {lacks['prompts']}")
    tokens = sum(reply.pick("usage", "completion_tokens") for reply in answered)
    figures = Figures(
        method=_method(workload, len(answered)),
        requests=len(answered),
        refused=[origin for origin, _ in refused],
        tokens=tokens,
        seconds=batch.seconds,
        tokens_per_second=tokens / batch.seconds,
    )
    counted = after.since(before) if before and after else None
    if is_synthetic:
        lacks["acceptance"] = (
            "synthetic rejection sampling fakes the acceptance rate, and so the speed too"
        )
    elif counted and (counted.drafts or batch.speculates):
        if counted.requests == len(answered):
            figures = _with_acceptance(figures, counted)
        else:
            lacks["acceptance"] = (
                f"the server counted {counted.requests} requests, but {len(answered)} were "
                "answered; another client may have used it, so measure again when it is idle"
            )
    elif batch.speculates:
        lacks["acceptance"] = NO_COUNTERS
    return Measured(figures, lacks, batch.replies)


def _with_acceptance(figures: Figures, counted: Counters) -> Figures:
    drafts = counted.drafts
    figures = replace(figures, drafts=drafts, drafted=counted.drafted, accepted=counted.accepted)
    if not drafts:
        return figures
    shares = [count / drafts for count in counted.by_position.values()]
    length = 1 + counted.accepted / drafts
    return replace(figures, mean_accepted_length=length, acceptance_by_position=shares or None)


def _method(workload: Workload, requests: int) -> str:
    return (
        f"After a warm-up, {requests} chat request(s) were answered, {workload.concurrency} at a "
        f"time, at temperature {workload.temperature:g} and with at most {workload.max_tokens} "
        "tokens each. Speed is their output tokens over the whole time, prefill included. "
        "Acceptance is the change in vLLM's counters over those requests, summed over engines: the "
        "length is 1 + accepted tokens / drafts, and a position's share is of all drafts."
    )
