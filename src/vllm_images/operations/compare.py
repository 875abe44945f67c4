"""Verify several of a target's profiles in turn, and set their figures side by side."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

from vllm_images.containers.probe import Finding
from vllm_images.deploy.service import RunOptions, Service
from vllm_images.errors import BadInput, Failure
from vllm_images.measuring.workload import Workload
from vllm_images.operations.verify import Verified, verify
from vllm_images.running.runnable import AUTO, Runnable
from vllm_images.runtime import LOADING_SECONDS
from vllm_images.workspace import Workspace

RUNS = 3


class Speedup(NamedTuple):
    ratios: list[float]  # to the first profile's speed, one for each run
    cause: str | None = None  # why there are none

    @property
    def median(self) -> float | None:
        return statistics.median(self.ratios) if self.ratios else None

    @property
    def spread(self) -> tuple[float, float] | None:
        return (min(self.ratios), max(self.ratios)) if self.ratios else None


@dataclass(frozen=True)
class Comparison:
    target: str
    results: list[Verified]  # of each profile's first run, or of the run that failed
    measured: list[Speedup]

    @property
    def ok(self) -> bool:
        return all(each.ok for each in self.results)

    @property
    def speedups(self) -> list[float | None]:
        return [each.median for each in self.measured]

    def as_json(self) -> dict[str, Any]:
        results = [
            result.as_json()
            | {"speedup": each.median, "speedup_range": each.spread, "no_speedup": each.cause}
            for result, each in zip(self.results, self.measured, strict=True)
        ]
        return {"target": self.target, "ok": self.ok, "results": results}


def compare(
    workspace: Workspace,
    target: str,
    profiles: Sequence[str | None],
    *,
    serve: bool = True,
    timeout: int = LOADING_SECONDS,
    workload: Workload | None = None,
    runs: int = RUNS,
    **options: Unpack[RunOptions],
) -> Comparison:
    """Verify each profile, where None is the recipe itself. One that fails stops no other.

    Those that can have a speed-up are started `runs` times in turn, as a machine's speed drifts.
    """
    if runs < 2:
        raise BadInput("--runs must be at least 2, so that the speed-up has a range")
    runnable = Runnable.open(workspace, target)
    plan = runnable.launch
    variants: list[RunOptions] = [options | {"profile": name} for name in profiles]
    if not variants:
        raise BadInput("name the profiles to compare")
    # A wrong name must not wait until the models before it have loaded.
    services = list(map(runnable.service, variants))
    if any(name not in (each.profile, AUTO) for each, name in zip(services, profiles, strict=True)):
        raise BadInput(
            "a --profile after -- would override every profile being compared; leave it out"
        )
    if serve and any(each.nodes > 1 for each in services):
        raise BadInput(
            "profiles cannot be compared on several nodes, as every node must restart for "
            "each; run `verify --serve` once for each --profile"
        )
    workspace.require_engine()
    tried: list[list[Verified]] = [[] for _ in variants]

    def causes() -> list[str | None]:
        return [_cause((services[0], tried[0]), each) for each in zip(services, tried, strict=True)]

    due = list(range(len(variants)))
    for run in range(1, runs + 1):
        for number in due if run % 2 else reversed(due):
            service = services[number]
            workspace.reporter.say(f"run {run}: {service.profile or 'no profile'}")
            try:
                found = verify(
                    workspace,
                    target,
                    serve=serve,
                    timeout=timeout,
                    workload=workload,
                    chat_profiles=False,
                    **variants[number],
                )
            except Failure as error:
                if isinstance(error, BadInput) and not tried[0]:
                    raise
                failed = [Finding("start", False, str(error))]
                found = Verified(plan.name, service.image, failed, profile=service.profile)
            tried[number].append(found)
        due = [number for number, cause in enumerate(causes()) if cause is None]
        if len(due) < 2:
            break
    measured = [
        Speedup([], cause) if cause else Speedup(_ratios(tried[0], each))
        for each, cause in zip(tried, causes(), strict=True)
    ]
    results = [next((run for run in each if not run.ok), each[0]) for each in tried]
    return Comparison(plan.name, results, measured)


_Runs = tuple[Service, list[Verified]]


def _cause(first: _Runs, other: _Runs) -> str | None:
    """Say why the other profile has no speed-up over the first."""
    figures = []
    for who, (service, runs) in (("it", other), ("the first profile", first)):
        if not all(each.ok for each in runs):
            return f"{who} failed"
        own = [each.figures for each in runs if each.figures and each.figures.tokens]
        if len(own) < len(runs):
            return f"{who} was not measured"
        if service.flags.speculation and not all(each.drafts for each in own):
            is_counted = all(each.drafts is not None for each in own)
            return (
                f"{who} made no drafts for these prompts"
                if is_counted
                else f"the drafts that {who} made could not be counted"
            )
        figures += own
    if len({tuple(each.refused) for each in figures}) > 1:
        return "it did not answer the same prompts as the first profile"
    if other[1] is not first[1] and not any(each.drafts for each in figures):
        return "neither it nor the first profile made drafts"
    return None


def _ratios(first: list[Verified], other: list[Verified]) -> list[float]:
    pairs = ((a.figures, b.figures) for a, b in zip(first, other, strict=False))
    return [b.tokens_per_second / a.tokens_per_second for a, b in pairs if a and b]
