"""Gather what differs between the old bases and the new, once for targets that fare alike."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.version import InvalidVersion, Version

from vllm_images.check.context import make_context
from vllm_images.check.flags import defaults
from vllm_images.check.problems import BY_WEIGHT
from vllm_images.check.python.outliner import cached_outliner
from vllm_images.check.result import Result, judge_plan
from vllm_images.errors import Failure, shown
from vllm_images.patchwork.base import open_source, users_of
from vllm_images.patchwork.bumping.carrying import OldBases, RebaseResult
from vllm_images.patchwork.bumping.moving import Move
from vllm_images.patchwork.bumping.summary import Default, MovedBase, PatchOutcome, Setting
from vllm_images.patchwork.editing import save_command
from vllm_images.patchwork.rebasing import described
from vllm_images.plan.model import Plan
from vllm_images.runtime.locating.distributions import versions_and_plugins
from vllm_images.runtime.patching.installed import Installed
from vllm_images.runtime.patching.record import refusal, report
from vllm_images.sources import Source
from vllm_images.workspace import Workspace

Finding = TypeVar("Finding", Default, MovedBase, PatchOutcome, Setting)


def moved_bases(workspace: Workspace, moves: Sequence[Move], old: OldBases) -> list[MovedBase]:
    found = []
    for was, now in moves:
        new, _ = open_source(workspace, now.request, None, ())
        before, after, packages = _versions(old.source(was)), _versions(new), None
        if before is not None and after is not None:
            pairs = {n: (before.get(n), after.get(n)) for n in sorted(before.keys() | after.keys())}
            packages = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
        bases = (was.base, was.base_digest, now.base, now.base_digest)
        downgrades = _downgrades(workspace, now, after)
        found.append(MovedBase([now.name], now.platform, *bases, packages, downgrades))
    return _grouped(found)


def _downgrades(
    workspace: Workspace, plan: Plan, installed: Mapping[str, str] | None
) -> dict[str, tuple[str, str]]:
    """Return the base's version and the image's, of each package that `install` takes back."""
    if not (plan.install and installed):
        return {}
    own = _versions(open_source(workspace, replace(plan.request, install=None), None, ())[0]) or {}
    found = {}
    for name in sorted(own.keys() & installed.keys()):
        with suppress(InvalidVersion):
            if Version(installed[name]) < Version(own[name]):
                found[name] = own[name], installed[name]
    return found


def patch_outcomes(
    workspace: Workspace, results: Sequence[RebaseResult], folders: Mapping[str, Path]
) -> list[PatchOutcome]:
    found = []
    carried = {
        (each.patch, each.plan.request.source): each
        for each in results
        if each.outcome == "carried"
    }
    for result in results:
        # A later target on the same base finds the form that was made for the first.
        is_plain = result.outcome == "unchanged" and not result.attempt.notes
        first = carried.get((result.patch, result.plan.request.source)) if is_plain else None
        attempt, outcome = (first or result).attempt, (first or result).outcome
        details = [*map(described, attempt.conflicts), *attempt.notes]
        spec = next(each for each in result.plan.patches if each["name"] == result.patch)
        folder = folders.get(result.patch) if attempt.merged is not None else None
        mending = (shown(folder), save_command(workspace, result.patch, folder)) if folder else ()
        said = (outcome, details, users_of(workspace, result.patch), spec.get("upstream"))
        found.append(PatchOutcome(result.patch, [result.plan.name], *said, *mending))
    return _grouped(found)


def settings(workspace: Workspace, moves: Sequence[Move], old: OldBases) -> list[Setting]:
    """Check the targets as they would be, and refuse if a patch of theirs still fails."""
    plans = workspace.plans(move.new.name for move in moves)
    context, found = make_context(workspace, plans), []
    for move, plan in zip(moves, plans, strict=True):
        new, source = open_source(workspace, plan.request, None, ())[0], old.source(move.old)
        stated = None  # the defaults of both bases, read for the first new finding
        for old_variant, variant in zip(move.old.variants, plan.variants, strict=True):
            _require_patched(result := judge_plan(variant, new, context))
            had = None
            if result.problems and not isinstance(source, Failure):
                had = {each[:2] for each in judge_plan(old_variant, source, context).problems}
            for each in result.problems:
                is_new = None if had is None else each[:2] not in had
                successor = None
                if is_new and not isinstance(source, Failure):
                    stated = stated or [_defaults(workspace, side) for side in (source, new)]
                    successor = defaults.successor(each.subject, *stated)
                said = (*each[:3], str(result.origin(each)), is_new, successor, each.code)
                found.append(Setting([variant.recipe.title], *said))
    return sorted(_grouped(found), key=lambda each: BY_WEIGHT.index(each.severity))


def changed_defaults(workspace: Workspace, moves: Sequence[Move], old: OldBases) -> list[Default]:
    """Return the defaults that change under a target, those nearest its recipe first."""
    found: dict[tuple[str, str, str], Default] = {}
    for was, now in moves:
        if isinstance(source := old.source(was), Failure):
            continue
        new = open_source(workspace, now.request, None, ())[0]
        before, after = (_defaults(workspace, side) for side in (source, new))
        for name, nearness in defaults.changed(now, before, after).items():
            key = name, before[name], after[name]
            known = found.get(key, Default([], *key, 0))
            nearness = max(nearness, known.nearness)
            found[key] = Default([*known.targets, now.name], *key, nearness)
    return sorted(found.values(), key=lambda each: (-each.nearness, each.name))


def _defaults(workspace: Workspace, source: Source) -> dict[str, str]:
    return defaults.read_defaults(source, cached_outliner(workspace.cache))


def _require_patched(result: Result) -> None:
    if refused := refusal(result.verdicts, ["unchecked"]):
        details = report(result.plan.patches, result.verdicts)
        raise Failure(f"nothing was changed, as for {result.plan.name} {refused}\n{details}")


def _versions(source: Source | Failure) -> dict[str, str] | None:
    if isinstance(source, Failure) or not isinstance(tree := source.tree, Installed):
        return None
    return versions_and_plugins(tree.filesystem, tree.site.directories)[0]


def _grouped(findings: Iterable[Finding]) -> list[Finding]:
    groups: dict[str, Finding] = {}
    for each in findings:
        bare = replace(each, targets=[])
        groups.setdefault(repr(bare), bare).targets.extend(each.targets)
    return list(groups.values())
