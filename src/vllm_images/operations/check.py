"""Judge recipes against their bases or other sources, with no build."""

import dataclasses
import gc
import itertools
from collections.abc import Iterator, Sequence

from vllm_images.check.ranges import Successors
from vllm_images.check.report import Report
from vllm_images.check.result import Result, judge_plan
from vllm_images.errors import BadInput
from vllm_images.oci.streams import in_parallel
from vllm_images.pipeline.aids import gather_aids
from vllm_images.pipeline.bare import bare_plan
from vllm_images.pipeline.sources import Opener, Sources
from vllm_images.plan.model import Plan
from vllm_images.sources import Source
from vllm_images.sources.releases import Releases
from vllm_images.workspace import Workspace

_PARALLEL_SOURCES = 3  # enough to keep one core busy between requests, and each takes 60 MB
_FEW_RESULTS = 16


def check(
    workspace: Workspace,
    *targets: str,
    against: Sequence[str] = (),
    companions: Sequence[str] = (),
    patches: Sequence[str] = (),
) -> Report:
    """Judge the named targets, or all, against each source, or else against their own bases.

    With `patches`, judge just those, each on the earlier ones' work, and no recipe.
    """
    if patches and targets:
        raise BadInput("--patch judges patches with no recipe, so name either targets or patches")
    if patches and not against:
        raise BadInput("a patch has no base of its own, so add one such as --against 'vllm>=0.24'")
    plans = [bare_plan(workspace, patches)] if patches else workspace.plans(targets)
    for plan in plans:
        plan.require_locked()
    sources = Sources(workspace)
    openers = (opener for typed in against for opener in sources.openers(typed))
    columns = dict(enumerate(openers)) or {0: sources.base}
    beside = [sources.companion(typed, plan) for typed in companions for plan in plans[:1]]

    aids = gather_aids(workspace, plans)
    packages = {name for plan in plans for name in plan.packages}

    def column(number: int) -> list[Result]:
        own, results = dataclasses.replace(aids), {}
        # An opener keeps what it has read, so it is let go with its column.
        for plan, source in _opened(columns.pop(number), plans, beside):
            if plan is plans[0] and not any(map(source.tree.has_package, packages)):
                raise BadInput(f"{source.label} holds no vllm, so nothing could be checked")
            results[plan.name] = [judge_plan(way, source, own).without_files() for way in plan.ways]
            if width * len(plans) > _FEW_RESULTS:
                # A judgement leaves large files in cycles of too few objects to start a collection.
                gc.collect(0)
        if width > _PARALLEL_SOURCES:
            own.forget()
        return [result for plan in plans for result in results[plan.name]]

    width = len(columns)
    found = in_parallel(column, list(columns), _PARALLEL_SOURCES)
    results = [result for row in zip(*found, strict=True) for result in row]
    return Report(results, _successors(sources.releases, results), is_bare=bool(patches))


def _opened(
    opener: Opener, plans: Sequence[Plan], companions: Sequence[Source]
) -> Iterator[tuple[Plan, Source]]:
    """Yield each plan with its source, in an order in which neighbours share what is read."""
    last: tuple[Plan, Source] | None = None
    for plan in sorted(
        plans, key=lambda plan: ([each["name"] for each in plan.patches], plan.base)
    ):
        is_alike = last and last[0].install == plan.install
        if last and is_alike and (last[1].is_release or _sees_alike(last[0], plan)):
            last = plan, last[1]
        else:
            last = plan, opener(plan).with_companions(companions)
        yield last


def _sees_alike(one: Plan, other: Plan) -> bool:
    """Tell whether an image is the same source for two plans."""
    from vllm_images.builders.protocol import search_for  # a check of releases needs no builder

    is_same_image = (one.base, one.platform) == (other.base, other.platform)
    return is_same_image and search_for(one) == search_for(other)


def _successors(releases: Releases, results: Sequence[Result]) -> Successors:
    labels = {each.source.label for each in results if each.source.is_release}
    projects = {label.partition("==")[0] for label in labels}
    pairs = (pair for name in projects for pair in itertools.pairwise(releases.seen(name)))
    return dict(filter(labels.issuperset, pairs))
