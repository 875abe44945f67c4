"""Carry a patch to a new base, so that it fits the old one and the new."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_images import atomic
from vllm_images.errors import shown
from vllm_images.patchwork.base import PatchBase, only_user, open_patch_base, stack_for
from vllm_images.patchwork.editing import folder_for, lay_out_conflict, save_command
from vllm_images.patchwork.merging.carry import Conflict
from vllm_images.patchwork.rebasing import Outcome, described, rebase
from vllm_images.workspace import Workspace

_SUMMARIES = {
    "unchanged": "{patch} applies to {onto} unchanged, so no rebase is needed",
    "carried": "{patch} was rebased onto {onto} as a new form; review it",
    "fixed": "{onto} has the fix, so a target on it can drop {patch}",
    "conflict": "{patch} does not apply to {onto}, and was not changed",
}


@dataclass(frozen=True)
class Rebased:
    patch: str
    onto: str
    outcome: Outcome
    notes: list[str]
    conflicts: list[Conflict]
    written: list[Path]
    directory: Path | None = None  # where a conflict waits to be resolved
    then: str | None = None  # the command that finishes it

    @property
    def summary(self) -> str:
        return _SUMMARIES[self.outcome].format(patch=self.patch, onto=self.onto)

    @property
    def details(self) -> list[str]:
        return [*map(described, self.conflicts), *self.notes]

    def as_json(self) -> dict[str, object]:
        return vars(self) | {
            "conflicts": [each._asdict() for each in self.conflicts],
            "written": list(map(shown, self.written)),
            "directory": self.directory and shown(self.directory),
        }


def rebase_patch(
    workspace: Workspace,
    name: str,
    *,
    onto: str,
    start: str | None = None,
    companions: Sequence[str] = (),
    start_companions: Sequence[str] = (),
    target: str | None = None,
    directory: Path | None = None,
) -> Rebased:
    """Add a form for the new base. On a conflict, write a work tree and change nothing stored."""
    workspace.catalog.patch(name)
    target = target or (None if start else only_user(workspace, name, "--from"))
    stack = stack_for(workspace, name, target)
    new = open_patch_base(workspace, stack, name, onto, companions)

    def old() -> PatchBase:
        return open_patch_base(workspace, stack, name, start, start_companions or companions)

    attempt = rebase(workspace, name, old, new)
    found = (name, new.source.label, attempt.outcome, attempt.notes, attempt.conflicts)
    if attempt.merged is None:
        atomic.commit(workspace.files.root, workspace.files.with_pending(attempt.pending).stages())
        return Rebased(*found, sorted(attempt.pending))
    folder = folder_for(workspace, name, directory)
    lay_out_conflict(workspace, folder, stack, name, new, attempt)
    return Rebased(*found, [], folder, save_command(workspace, name, folder))
