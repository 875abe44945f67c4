"""Check plans against each of several sources. A second process takes half of many releases."""

import functools
import multiprocessing
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import Any

from vllm_images.bases.opening import Opener, Sources
from vllm_images.check.context import make_context
from vllm_images.check.result import NO_FILES, Result, judge_plan
from vllm_images.errors import BadInput, Failure
from vllm_images.models.facts import Served
from vllm_images.net.threads import read_ahead
from vllm_images.plan.model import Plan
from vllm_images.plan.request import BaseRequest
from vllm_images.sources import Source, browsing
from vllm_images.workspace import Workspace

_FEW_SOURCES = 3
Column = list[Result]


def judge_columns(
    sources: Sources, plans: Sequence[Plan], against: Sequence[str], companions: Sequence[str]
) -> list[Column]:
    """Return the results for each source, or for the plans' own bases if none is named."""
    typed = [each for given in against for each in sources.expanded(given)]
    served = sources.workspace.served([plan.recipe for plan in plans])
    releases = [each for each in dict.fromkeys(typed) if sources.is_release(each)]
    # Only a server's settings take long enough to pay for starting a process.
    is_long = len(releases) > _FEW_SOURCES and served and (os.cpu_count() or 1) > 1
    judged = functools.partial(_judged, sources, plans, companions=companions, served=served)
    if not is_long:
        return judged(typed or [None])
    shared = releases[-2::-2]
    own = [each for each in typed if each not in shared]
    # A forked process needs no import of the caller's own script, which may have no main guard.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        job = (sources.workspace.files, plans, shared, companions, served)
        # The pool would pickle it in a thread, while this one fills in the plans' cached values.
        helped = pool.submit(_judged_apart, pickle.dumps(job))
        found = dict(zip(own, judged(own), strict=True))
        variants = [variant for plan in plans for variant in plan.variants]
        columns = [list(map(_restored, variants, each)) for each in helped.result()]
    found |= zip(shared, columns, strict=True)
    return [found[each] for each in typed]


def _judged(
    sources: Sources,
    plans: Sequence[Plan],
    typed: Sequence[str | None],
    companions: Sequence[str],
    served: Mapping[str, Served],
) -> list[Column]:
    opened = [sources.companion(each, plan.request) for each in companions for plan in plans[:1]]
    context = make_context(sources.workspace, plans, served)
    packages = {name for plan in plans for name in plan.request.search.packages}

    def fetched(name: str | None) -> Opener:
        """While one release is checked, get the files that the next will be asked for."""
        opener = sources.opener(name) if name else sources.base
        if name and sources.is_release(name):
            with suppress(Failure):  # it is met again, if the cache cannot answer
                browsing.prefetch(opener(BaseRequest()).tree, context.usual.copy())
        return opener

    def column(opener: Opener) -> Column:
        results = {}
        for plan, source in _opened(opener, plans, opened):
            if plan is plans[0] and not any(map(source.tree.has_package, packages)):
                raise BadInput(
                    f"{source.label} does not contain vllm, so nothing could be checked; name a "
                    "vLLM image, release or wheel"
                )
            results[plan.name] = [
                judge_plan(variant, source, context).without_files() for variant in plan.variants
            ]
        return [result for plan in plans for result in results[plan.name]]

    return list(map(column, read_ahead(map(fetched, typed), 1)))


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
            last = plan, opener(plan.request).with_companions(companions)
        yield last


def _sees_alike(one: Plan, other: Plan) -> bool:
    """Tell whether an image is the same source for two plans."""
    is_same_image = (one.base, one.platform) == (other.base, other.platform)
    return is_same_image and one.request.search == other.request.search


def _judged_apart(pickled: bytes) -> list[list[tuple[Any, ...]]]:
    """A source holds open files and connections, so only the findings go back."""
    files, *job = pickle.loads(pickled)
    return [list(map(_packed, each)) for each in _judged(Sources(Workspace(files)), *job)]


def _packed(result: Result) -> tuple[Any, ...]:
    source = result.source
    return (
        source.label,
        source.plugins,
        source.notes,
        result.verdicts,
        result.problems,
        result.is_final,
        result.estimate,
        result.left_to_verify,
    )


def _restored(plan: Plan, packed: tuple[Any, ...]) -> Result:
    label, plugins, notes, *findings = packed
    return Result(plan, Source(label, NO_FILES, plugins, True, notes), *findings)
