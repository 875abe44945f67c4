"""Take each moved target's patches to its new base, in their order."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.merging.carry import Conflict
from vllm_images.pipeline.bumping.moving import Move
from vllm_images.pipeline.ground import Ground, ground_of, open_source
from vllm_images.pipeline.rebasing import Attempt, Outcome, rebase
from vllm_images.plan.model import Plan
from vllm_images.runtime.patching.judge import changed_paths
from vllm_images.sources import Source
from vllm_images.workspace import Workspace


@dataclass(frozen=True)
class Fate:
    """This is what became of one patch of one target."""

    plan: Plan
    patch: str
    outcome: Outcome | Literal["unchecked"]
    attempt: Attempt
    ground: Ground

    @property
    def fails_if_listed(self) -> bool:
        return bool(self.ground.verdict and self.ground.verdict.failed)


class OldBases:
    """These are opened once each, and only if needed. One that is gone stops only a merge."""

    def __init__(self, workspace: Workspace, start: str | None) -> None:
        self.workspace, self.start = workspace, start
        self._opened: dict[str, Source | Failure] = {}

    def source(self, plan: Plan) -> Source | Failure:
        if plan.name not in self._opened:
            try:
                self._opened[plan.name] = open_source(self.workspace, plan, self.start, ())[0]
            except (BadInput, Unreachable) as error:
                if self.start:
                    raise
                self._opened[plan.name] = error
        return self._opened[plan.name]

    def ground(self, plan: Plan, name: str) -> Ground:
        if isinstance(source := self.source(plan), Failure):
            cause = str(source).partition("\n")[0]
            advice = "name a source on which it applies with --from"
            raise BadInput(f"{cause}\nThe rebase of {name} starts from that base; {advice}")
        return ground_of(self.workspace, plan, name, source)


def carry_patches(
    workspace: Workspace, moves: Sequence[Move], old: OldBases
) -> tuple[Workspace, list[Fate]]:
    fates: list[Fate] = []
    for move in moves:
        source, _ = open_source(workspace, move.new, None, ())
        unsettled: dict[str, str] = {}  # the patch in conflict, by each file that it changes
        for patch in move.new.patches:
            name, plan = patch["name"], workspace.plan(move.new.name)
            ground = ground_of(workspace, plan, name, source)
            blocker = next(filter(None, map(unsettled.get, changed_paths(patch))), None)
            fates.append(fate := _fate(workspace, move, plan, ground, old, blocker))
            workspace = workspace.with_pending(fate.attempt.pending)
            if fate.outcome == "conflict":
                unsettled |= dict.fromkeys(changed_paths(patch), name)
    return workspace, fates


def _fate(
    workspace: Workspace, move: Move, plan: Plan, ground: Ground, old: OldBases, blocker: str | None
) -> Fate:
    verdict = ground.verdict
    assert verdict
    name = verdict.name
    if verdict.state == "unchecked":
        return Fate(plan, name, "unchecked", Attempt("unchanged", [verdict.detail]), ground)
    if blocker and verdict.failed:
        waiting = Conflict("", 0, f"it changes a file of {blocker}, and is rebased after that")
        return Fate(plan, name, "conflict", Attempt("conflict", conflicts=[waiting]), ground)
    attempt = rebase(workspace, name, lambda: old.ground(move.old, name), ground)
    if attempt.outcome == "fixed" and not verdict.failed and _is_a_guard(move.old, name, old):
        note = "the old base had the fix too, so it is kept for its `requires`"
        attempt = dataclasses.replace(attempt, outcome="unchanged", notes=[note])
    return Fate(plan, name, attempt.outcome, attempt, ground)


def _is_a_guard(plan: Plan, name: str, old: OldBases) -> bool:
    """Tell whether a patch was listed only to stop a move to a base that is unfit."""
    has_demands = any(each["name"] == name and each.get("requires") for each in plan.patches)
    if not has_demands or old.start or isinstance(old.source(plan), Failure):
        return False
    verdict = old.ground(plan, name).verdict
    return bool(verdict and verdict.retire)
