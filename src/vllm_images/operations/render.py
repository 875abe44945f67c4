"""Keep images/ equal to the plans, and change no file there that `render` did not write."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from vllm_images import atomic
from vllm_images.catalog.text import Pending
from vllm_images.errors import BadInput, shown
from vllm_images.plan.model import ContextFile, Plan
from vllm_images.plan.planner import COPIED_FOLDERS
from vllm_images.runtime import IMAGE_DIR
from vllm_images.workspace import Workspace

# The files that are committed, with the texts that every release has written into them.
REVIEWED_FILES = {
    "Dockerfile": (f'"{IMAGE_DIR}/patch"',),
    "image.json": ('"format": ', '"target": ', '"plugins": '),
}
# The names of the other files. It is in a subfolder, so that git ignores it as it does them.
_COPIES = ".rendered/copies.txt"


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
    """Return the notable differences, and the contents and modes that would fix them all.

    Copies that git ignores may be missing, and `with_copies` notes those that are stale.
    """
    for plan in plans:
        plan.require_locked()
    found, contents, modes = [], dict[Path, bytes | None](), {}
    wanted = {images / plan.name: plan.files for plan in plans}
    wanted |= {each: {} for each in orphans}
    for folder, files in wanted.items():
        ours = require_own(folder, files)
        for name in sorted(ours - files.keys()):
            found.append(Difference("orphaned", folder / name))
            contents[folder / name] = None
        for name, file in files.items():
            if name in ours and _same(folder / name, file):
                continue
            if name in REVIEWED_FILES or (name in ours and with_copies):
                found.append(Difference("changed" if name in ours else "missing", folder / name))
            contents[folder / name], modes[folder / name] = file.content, file.mode
        copies = "".join(f"{name}\n" for name in files if name not in REVIEWED_FILES).encode()
        if copies != _read(folder / _COPIES):
            contents[folder / _COPIES] = copies or None
    return found, contents, modes


def require_own(folder: Path, wanted: Collection[str]) -> set[str]:
    """Return the files in a folder that `render` wrote. Refuse if another is in the way."""
    ours = {name for name in REVIEWED_FILES if _is_rendered(folder / name)}
    if (folder / _COPIES).is_file():
        copies = os.fsdecode(_read(folder / _COPIES)).split("\n")
    else:  # an earlier release kept no list
        copies = list(wanted) if "image.json" in ours else []
    copies = [name for name in copies if name.partition("/")[0] in COPIED_FOLDERS]
    ours |= {name for name in copies if ".." not in name.split("/") and (folder / name).is_file()}
    parents = {(folder / name).parent for name in (*wanted, *ours, _COPIES)}
    for place in sorted({p for each in parents for p in (each, *each.parents)}):
        if place.is_relative_to(folder.parent) and place.is_symlink():
            raise BadInput(
                f"{shown(place)} is a symbolic link, and `render` does not write through links; "
                "remove it"
            )
    for name in wanted:
        if name not in ours and os.path.lexists(folder / name):
            raise BadInput(
                f"{shown(folder / name)} was not written by `render`, which needs that path for "
                f"the target {folder.name}. Move the file, or give the target another name"
            )
    return ours


def is_rendered_folder(folder: Path) -> bool:
    return _is_rendered(folder / "image.json") or (folder / _COPIES).is_file()


def _orphaned_folders(images: Path, plans: Sequence[Plan]) -> list[Path]:
    names = {plan.name for plan in plans}
    others = (each for each in sorted(images.glob("*/")) if each.name not in names)
    return list(filter(is_rendered_folder, others))


def _is_rendered(path: Path) -> bool:
    content = _read(path)
    return all(mark.encode() in content for mark in REVIEWED_FILES[path.name])


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _same(path: Path, file: ContextFile) -> bool:
    content = path.read_bytes()
    if path.name in REVIEWED_FILES:
        content = content.replace(b"\r\n", b"\n")  # as git checks out on Windows
    return content == file.content and (file.mode == 0o644 or os.access(path, os.X_OK))
