"""Take each moved target's patches to its new base, in their order."""

import dataclasses
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.patchwork.base import PatchBase, PatchStack, open_source, patch_base_of
from vllm_images.patchwork.bumping.moving import Move
from vllm_images.patchwork.editing import folder_for
from vllm_images.patchwork.merging.carry import Conflict
from vllm_images.patchwork.rebasing import MergeAttempt, Outcome, rebase
from vllm_images.patchwork.work_tree import WorkTree
from vllm_images.plan.model import Plan
from vllm_images.runtime.patching.forms import forms_of
from vllm_images.runtime.patching.judge import changed_paths
from vllm_images.sources import Source
from vllm_images.workspace import Workspace


@dataclass(frozen=True)
class RebaseResult:
    """This is what became of one patch of one target."""

    plan: Plan
    patch: str
    outcome: Outcome | Literal["unchecked", "dropped"]
    attempt: MergeAttempt
    patch_base: PatchBase

    @property
    def is_retired(self) -> bool:
        return self.outcome in ("fixed", "dropped")

    @property
    def may_stay_listed(self) -> bool:
        """Tell whether a build would find its fix, and skip it."""
        return bool(self.patch_base.verdict and self.patch_base.verdict.retire)


class OldBases:
    """These are opened once each, and only if needed. One that is gone stops only a merge."""

    def __init__(self, workspace: Workspace, start: str | None) -> None:
        self.workspace, self.start = workspace, start
        self._opened: dict[str, Source | Failure] = {}

    def source(self, plan: Plan) -> Source | Failure:
        if plan.name not in self._opened:
            try:
                self._opened[plan.name] = open_source(self.workspace, plan.request, self.start, ())[
                    0
                ]
            except (BadInput, Unreachable) as error:
                if self.start:
                    raise
                self._opened[plan.name] = error
        return self._opened[plan.name]

    def patch_base(self, plan: Plan, name: str) -> PatchBase:
        if isinstance(source := self.source(plan), Failure):
            cause = source.cause
            advice = "pass --from with a release or image to which the patch applies"
            raise BadInput(f"{cause}\nThe rebase of {name} starts from that base; {advice}")
        return patch_base_of(self.workspace, PatchStack.of(plan), name, source)


def carry_patches(
    workspace: Workspace, moves: Sequence[Move], old: OldBases, drop: Collection[str]
) -> tuple[Workspace, list[RebaseResult]]:
    """A form that is added for one target may be taken by an earlier one, so go round again."""
    workspace, results = _round(workspace, moves, old, drop)
    again = results
    for _ in moves[1:]:
        outcomes = {each.outcome for each in again if each.plan.name != moves[0].new.name}
        if "carried" not in outcomes or any(each.outcome == "conflict" for each in again):
            break
        workspace, again = _round(workspace, moves, old, drop)
        results = [
            first if (first.outcome, later.outcome) == ("carried", "unchanged") else later
            for first, later in zip(results, again, strict=True)
        ]
    return workspace, results


def _round(
    workspace: Workspace, moves: Sequence[Move], old: OldBases, drop: Collection[str]
) -> tuple[Workspace, list[RebaseResult]]:
    results: list[RebaseResult] = []
    for move in moves:
        source, _ = open_source(workspace, move.new.request, None, ())
        unsettled: dict[str, str] = {}  # the patch in conflict, by each file that it changes
        dropped: set[str] = set()
        for patch in move.new.patches:
            name, plan = patch["name"], workspace.plan(move.new.name)
            kept = [each for each in plan.patches if each["name"] not in dropped]
            patch_base = patch_base_of(
                workspace, PatchStack(plan.request, kept, plan.needs_docker), name, source
            )
            blocker = next(filter(None, map(unsettled.get, changed_paths(patch))), None)
            if name in drop:
                result = RebaseResult(plan, name, "dropped", MergeAttempt("fixed"), patch_base)
            else:
                result = _rebased(workspace, move, plan, patch_base, old, blocker)
            results.append(result)
            workspace = workspace.with_pending(result.attempt.pending)
            dropped |= {name} if result.is_retired else set()
            if result.outcome == "conflict":
                unsettled |= dict.fromkeys(changed_paths(patch), name)
    return workspace, results


def _rebased(
    workspace: Workspace,
    move: Move,
    plan: Plan,
    patch_base: PatchBase,
    old: OldBases,
    blocker: str | None,
) -> RebaseResult:
    verdict = patch_base.verdict
    assert verdict
    name = verdict.name
    if verdict.state == "unchecked":
        return RebaseResult(
            plan,
            name,
            "unchecked",
            MergeAttempt(
                "unchanged", [f"{verdict.detail}; only a build can show whether it applies"]
            ),
            patch_base,
        )
    if blocker and (verdict.failed or len(forms_of(workspace.catalog.patch(name).spec)) > 1):
        waiting = Conflict(
            "", 0, f"it changes the same file as {blocker}, and is rebased once that is resolved"
        )
        return RebaseResult(
            plan, name, "conflict", MergeAttempt("conflict", conflicts=[waiting]), patch_base
        )
    attempt = rebase(workspace, name, lambda: old.patch_base(move.old, name), patch_base)
    if attempt.outcome == "fixed" and not verdict.failed and _is_a_guard(move.old, name, old):
        note = "the old base had the fix too, so it is kept for its `requires`"
        attempt = dataclasses.replace(attempt, outcome="unchanged", notes=[note])
    if attempt.carries and _is_given_up(workspace, name, attempt.carries, patch_base):
        note = "you took upstream's side of every conflict"
        return RebaseResult(plan, name, "dropped", MergeAttempt("fixed", [note]), patch_base)
    return RebaseResult(
        plan, name, attempt.outcome if attempt.is_proven else "unchecked", attempt, patch_base
    )


def _is_given_up(workspace: Workspace, name: str, carries: str, patch_base: PatchBase) -> bool:
    """Tell whether this very conflict has been resolved by leaving the new base as it is."""
    with suppress(BadInput):  # there is no work tree, or it still has markers
        work = WorkTree(folder_for(workspace, name, None))
        is_this = (work.origin.carries, work.origin.source) == (carries, patch_base.source.address)
        return is_this and work.takes_upstreams_side(patch_base.tree)
    return False


def _is_a_guard(plan: Plan, name: str, old: OldBases) -> bool:
    """Tell whether a patch was listed only to stop a move to a base that is unfit."""
    has_demands = any(each["name"] == name and each.get("requires") for each in plan.patches)
    if not has_demands or old.start or isinstance(old.source(plan), Failure):
        return False
    verdict = old.patch_base(plan, name).verdict
    return bool(verdict and verdict.retire)
