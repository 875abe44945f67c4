"""Judge recipes against their bases or other sources, with no build."""

import dataclasses
import gc
from collections.abc import Sequence

from vllm_images.check.report import Report
from vllm_images.check.result import Result, judge_plan
from vllm_images.errors import BadInput
from vllm_images.oci.streams import in_parallel
from vllm_images.pipeline.aids import gather_aids
from vllm_images.pipeline.sources import Opener, Sources
from vllm_images.workspace import Workspace

_PARALLEL_SOURCES = 3  # enough to keep one core busy between requests, and each takes 60 MB


def check(
    workspace: Workspace, *targets: str, against: Sequence[str] = (), companions: Sequence[str] = ()
) -> Report:
    """Judge the named targets, or all, against each source, or else against their own bases."""
    plans, sources = workspace.plans(targets), Sources(workspace)
    columns = [opener for typed in against for opener in sources.openers(typed)]
    beside = []
    for typed in companions:
        opener, *more = sources.openers(typed)
        if more:
            raise BadInput(f"--with takes one release, and {typed} matches several")
        beside += [opener(plan) for plan in plans[:1]]

    aids = gather_aids(workspace, plans)

    def column(opener: Opener) -> list[Result]:
        own = dataclasses.replace(aids)
        results = [judge_plan(plan, opener(plan).with_companions(beside), own) for plan in plans]
        if own.forget() and len(columns) > _PARALLEL_SOURCES:
            gc.collect()  # what was read of a source refers to itself, and would long stay
        return results

    found = in_parallel(column, columns or [sources.base], _PARALLEL_SOURCES)
    for first, *_ in filter(None, found):
        if not any(first.source.tree.has_package(name) for p in plans for name in p.packages):
            raise BadInput(f"{first.source.label} holds no vllm, so nothing could be checked")
    return Report([result for row in zip(*found, strict=True) for result in row])
