"""`render`: keep images/ equal to the plans."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from vllm_images import atomic
from vllm_images.cli.options import AsJson, Targets
from vllm_images.cli.output import print_json
from vllm_images.cli.workspace import Workspace
from vllm_images.errors import BadInput, Failure, shown
from vllm_images.plan.model import ContextFile, Plan
from vllm_images.plan.planner import COPIED_FOLDERS, REVIEWED_FILES
from vllm_images.progress import say


def render(
    context: typer.Context,
    targets: Targets = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; fail if it would.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write each target's Dockerfile and build context to images/."""
    workspace: Workspace = context.obj
    images = workspace.project.own("images")
    plans = workspace.plans(targets)
    orphans = [] if targets else _orphaned_folders(images, plans)
    found = sync(images, plans, orphans, write=not check)
    if as_json:
        print_json(
            {kind: [shown(path) for state, path in found if state == kind] for kind in _KINDS}
        )
    else:
        for state, path in found:
            print(
                f"{state if check else 'removed' if state == 'orphaned' else 'wrote'} {shown(path)}"
            )
    if check and found:
        raise Failure("images/ is out of date; run `vllm-images render`")
    say(f"images/ is up to date for {len(plans)} of {len(workspace.project.targets)} targets")


_KINDS = ("changed", "missing", "orphaned")


def sync(
    images: Path, plans: Sequence[Plan], orphans: Sequence[Path] = (), write: bool = True
) -> list[tuple[str, Path]]:
    """The differences worth a mention. Copies that git ignores may be missing, but not stale."""
    found = []
    for folder, files in [
        *((images / plan.name, plan.files) for plan in plans),
        *((each, {}) for each in orphans),
    ]:
        for place in (images, folder, *(folder / name for name in COPIED_FOLDERS)):
            if place.is_symlink():
                raise BadInput(f"{shown(place)} is a link, and render would write through it")
        present = set(_rendered_names(folder))
        for name in sorted(present - files.keys()):
            found.append(("orphaned", folder / name))
            if write:
                _remove(folder / name, images)
        for name, file in files.items():
            if name in present and _same(folder / name, file):
                continue
            if name in REVIEWED_FILES or (name in present and not write):
                found.append(("changed" if name in present else "missing", folder / name))
            if write:
                atomic.write(folder / name, file.content, file.mode)
    return found


def _orphaned_folders(images: Path, plans: Sequence[Plan]) -> list[Path]:
    """Only folders that render made: someone's own Dockerfile is never removed."""
    names = {plan.name for plan in plans}
    others = (each for each in sorted(images.glob("*/")) if each.name not in names)
    return [
        each
        for each in others
        if (each / "image.json").is_file() or (each / "runtime/patch").is_file()
    ]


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


def _remove(path: Path, images: Path) -> None:
    path.unlink()
    for parent in path.parents:
        if parent == images or any(parent.iterdir()):
            return
        parent.rmdir()
