"""Find the files of a patch that the rest of the project uses, so that none is deleted."""

import os
from collections.abc import Iterator
from pathlib import Path

from vllm_images.catalog import document, text
from vllm_images.catalog.project import YAML_SUFFIXES, ProjectFiles
from vllm_images.errors import BadInput
from vllm_images.patchwork.edited_files import files_under


def users_outside(project: ProjectFiles, folder: Path) -> dict[Path, Path]:
    """Return one user of each such file. A recipe that lists the patch uses its patch.yaml."""
    own = list(files_under(folder).values()) if folder.is_dir() else []
    users: dict[Path, Path] = {}
    for parent, subfolders, names in os.walk(project.root / "recipes") if own else ():
        for user in (Path(parent, name) for name in (*subfolders, *names)):
            for named in () if user.is_relative_to(folder) else _named_by(project, user, folder):
                users |= {each: user for each in own if each.is_relative_to(named)}
    return users


def files_of(project: ProjectFiles, manifest: Path) -> list[Path]:
    """Return a manifest and the files beside it that it names, but not the user's other files."""
    named = {manifest, *_named_by(project, manifest, manifest.parent)}
    return [each for each in files_under(manifest.parent).values() if each in named]


def _named_by(project: ProjectFiles, user: Path, folder: Path) -> Iterator[Path]:
    if user.is_symlink():
        yield Path(os.path.realpath(user))
    if user.suffix.lower() not in YAML_SUFFIXES or not text.is_file(user, project.pending):
        return
    try:
        leaves = list(document.load(user, project.pending).leaves())
    except BadInput:  # it is no recipe, and names nothing for us
        return
    for key, node in leaves:
        if key == "patches" and node.value == folder.name:
            yield from folder.glob("patch.y*ml")
        elif isinstance(node.value, str) and node.value and not node.is_null:
            named = node.value.replace("\\", "/").replace("\0", "")
            # The name of a folder above is a path only where a folder can be shipped.
            path = Path(os.path.realpath(user.parent / named))
            if path.is_relative_to(folder) or key.startswith("files."):
                yield path
