"""Check recipes against their bases or other sources, with no build."""

import itertools
from collections.abc import Sequence

from vllm_images.bases.opening import Sources
from vllm_images.catalog.flags import from_json
from vllm_images.catalog.recipes import recipe_of
from vllm_images.check.columns import judge_columns
from vllm_images.check.ranges import Successors
from vllm_images.check.report import Report
from vllm_images.check.result import Result
from vllm_images.errors import BadInput, Where
from vllm_images.plan.model import Plan
from vllm_images.sources.releases import Releases
from vllm_images.workspace import Workspace


def check(
    workspace: Workspace,
    *targets: str,
    against: Sequence[str] = (),
    companions: Sequence[str] = (),
    patches: Sequence[str] = (),
) -> Report:
    """Check the named targets, or all, against each source, or else against their own bases.

    With `patches`, check just those, each on the earlier ones' work, and no recipe.
    """
    if patches and targets:
        raise BadInput("--patch checks patches with no recipe, so name either targets or patches")
    if patches and not against:
        raise BadInput(
            "a patch has no base of its own, so say what to check it against, such as --against "
            "'vllm>=0.24'"
        )
    plans = [_plan_of(workspace, patches)] if patches else workspace.plans(targets)
    for plan in () if against else plans:  # the lock has packages only for a recipe's own base
        plan.require_locked()
    sources = Sources(workspace)
    found = judge_columns(sources, plans, against, companions)
    results = [result for row in zip(*found, strict=True) for result in row]
    return Report(results, _successors(sources.releases, results), is_bare=bool(patches))


def _plan_of(workspace: Workspace, patches: Sequence[str]) -> Plan:
    """Plan the smallest recipe that lists these patches, and name it after the first."""
    values = {"base": "oci:none", "patches": list(patches), "command": ["true"]}
    where = Where(workspace.catalog.patch(patches[0]).manifest, 1)
    return workspace.planner.plan(recipe_of(patches[0], from_json(values, where), ()))


def _successors(releases: Releases, results: Sequence[Result]) -> Successors:
    labels = {each.source.label for each in results if each.source.is_release}
    projects = {label.partition("==")[0] for label in labels}
    pairs = (pair for name in projects for pair in itertools.pairwise(releases.seen(name)))
    return dict(filter(labels.issuperset, pairs))
