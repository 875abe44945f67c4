"""Keep images/ equal to the plans."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from vllm_images import atomic
from vllm_images.catalog.text import Pending
from vllm_images.errors import BadInput, shown
from vllm_images.plan.model import ContextFile, Plan
from vllm_images.plan.planner import COPIED_FOLDERS, REVIEWED_FILES
from vllm_images.workspace import Workspace


class Difference(NamedTuple):
    state: Literal["changed", "missing", "orphaned"]
    path: Path


def render(workspace: Workspace, *targets: str, write: bool = True) -> list[Difference]:
    """Write the named targets' build contexts, or all, and return how images/ differed."""
    images, plans = workspace.files.own("images"), workspace.plans(targets)
    return sync(images, plans, [] if targets else _orphaned_folders(images, plans), write)


def sync(
    images: Path, plans: Sequence[Plan], orphans: Sequence[Path] = (), write: bool = True
) -> list[Difference]:
    found, contents, modes = differences(images, plans, orphans, with_copies=not write)
    if write:
        atomic.write_all(contents, images.parent, modes)
    return found


def differences(
    images: Path, plans: Sequence[Plan], orphans: Sequence[Path] = (), with_copies: bool = False
) -> tuple[list[Difference], Pending, dict[Path, int]]:
    """Return the notable differences, and the contents and modes that would mend them all.

    Copies that git ignores may be missing, and `with_copies` notes those that are stale.
    """
    for plan in plans:
        plan.require_locked()
    found, contents, modes = [], dict[Path, bytes | None](), {}
    wanted = {images / plan.name: plan.files for plan in plans}
    wanted |= {each: {} for each in orphans}
    for folder, files in wanted.items():
        for place in (images, folder, *(folder / name for name in COPIED_FOLDERS)):
            if place.is_symlink():
                raise BadInput(f"{shown(place)} is a link, and render would write through it")
        present = set(_rendered_names(folder))
        for name in sorted(present - files.keys()):
            found.append(Difference("orphaned", folder / name))
            contents[folder / name] = None
        for name, file in files.items():
            if name in present and _same(folder / name, file):
                continue
            if name in REVIEWED_FILES or (name in present and with_copies):
                found.append(Difference("changed" if name in present else "missing", folder / name))
            contents[folder / name], modes[folder / name] = file.content, file.mode
    return found, contents, modes


def _orphaned_folders(images: Path, plans: Sequence[Plan]) -> list[Path]:
    """Return only folders that render made, so that someone's own Dockerfile is never removed."""
    names = {plan.name for plan in plans}
    others = (each for each in sorted(images.glob("*/")) if each.name not in names)
    marks = ("image.json", "runtime/patch")
    return [each for each in others if any((each / mark).is_file() for mark in marks)]


def _rendered_names(folder: Path) -> Iterator[str]:
    yield from (name for name in REVIEWED_FILES if (folder / name).is_file())
    for copied in COPIED_FOLDERS:
        for parent, _, names in os.walk(folder / copied):
            yield from (f"{parent[len(str(folder)) + 1 :]}/{name}" for name in names)


def _same(path: Path, file: ContextFile) -> bool:
    content = path.read_bytes()
    if path.name in REVIEWED_FILES:
        content = content.replace(b"\r\n", b"\n")  # as git checks out on Windows
    return content == file.content and (file.mode == 0o644 or os.access(path, os.X_OK))
