"""Read what a recipe's `files` names, and the folders that it installs."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vllm_images.catalog import text
from vllm_images.catalog.packages import is_folder
from vllm_images.catalog.project import ProjectFiles
from vllm_images.catalog.recipes import Recipe
from vllm_images.errors import Where, shown
from vllm_images.runtime.patching.adding import forbidden

MAX_BYTES = 64 << 20
MAX_FILES = 1000
# A byte-order mark in a chat template would become part of every prompt.
_TEXT_SUFFIXES = (".py", ".sh", ".jinja", ".jinja2", ".j2", ".json", ".yaml", ".yml", ".toml")
_UNWANTED = ("__pycache__", "Thumbs.db", "desktop.ini")
_BUILT = re.compile(r"(build|dist|venv)/|(.*/)?[^/]*\.egg-info/")  # left by work on a package


class AddedFile(NamedTuple):
    content: bytes
    mode: int
    overwrite: bool
    where: Where


def load_files(recipe: Recipe, project: ProjectFiles) -> dict[str, AddedFile]:
    """Return each file by its path in the image."""
    found: dict[str, AddedFile] = {}
    room = MAX_BYTES
    for typed, entry in recipe.values.files.items():
        where = recipe.origin.find("files", typed, "from").where
        for path, source in _pairs(typed, entry.source, where, project):
            if cause := why_refused(path):
                raise where.error(f"files: {path!r} {cause}")
            if path in found:
                raise where.error(
                    f"files: {path} is also written by {found[path].where}; keep one of the two "
                    "entries"
                )
            if len(found) == MAX_FILES:
                raise where.error(
                    f"files: there are more than the limit of {MAX_FILES} files; mount large "
                    "folders with run.mounts"
                )
            content = as_added(text.read_bytes(source, MAX_BYTES, project.pending), source, path)
            if (room := room - len(content)) < 0:
                raise where.error(
                    f"files: their total size is over the limit of {MAX_BYTES >> 20} MB; mount "
                    "large files with run.mounts"
                )
            is_program = os.path.exists(source) and source.stat().st_mode & 0o100
            found[path] = AddedFile(content, 0o755 if is_program else 0o644, entry.overwrite, where)
    for path, file in found.items():
        for folder in found.keys() & map(str, PurePosixPath(path).parents):
            raise file.where.error(
                f"files: {folder} must be a folder here, but {found[folder].where} makes it a file"
            )
    return dict(sorted(found.items()))


def package_sources(recipe: Recipe, project: ProjectFiles) -> dict[str, dict[str, bytes]]:
    """Return the files of each folder under `install`, by the recipe's text and then by path."""
    found = {}
    for index, typed in enumerate(recipe.values.install.packages if recipe.values.install else ()):
        if not is_folder(typed):
            continue
        where = recipe.origin.find("install", "packages", index).where
        root = project.root_of(where.file)
        folder = text.inside(root, where.file.parent / typed, where)
        if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            raise where.error(f"install: {typed} is not a folder with a pyproject.toml or setup.py")
        paths = {e.relative_to(folder).as_posix(): e for e in _listed(folder, [], root, where)}
        kept = {name: path for name, path in paths.items() if not _BUILT.match(name)}
        if len(kept) > MAX_FILES or sum(each.stat().st_size for each in kept.values()) > MAX_BYTES:
            raise where.error(
                f"install: {typed} is over the limit of {MAX_FILES} files or {MAX_BYTES >> 20} MB; "
                "build a wheel of it, and list that"
            )
        found[typed] = {
            name: text.read_bytes(text.inside(root, path, where), MAX_BYTES)
            for name, path in kept.items()
        }
    return found


def _pairs(
    typed: str, name: str, where: Where, project: ProjectFiles
) -> Iterator[tuple[str, Path]]:
    """Yield each path in the image, with the file that goes there."""
    if not typed.startswith("/"):
        raise where.error(
            f"files: {typed} is not an absolute path; write each entry as `/path/in/image: source`"
        )
    root, named = project.root_of(where.file), where.file.parent / name.replace("\\", "/")
    source, destination = text.inside(root, named, where), PurePosixPath("/" + typed.lstrip("/"))
    if text.is_file(source, project.pending):
        yield str(destination / named.name if typed.endswith("/") else destination), source
        return
    is_empty = True
    for file in _listed(source, [], root, where):
        yield str(destination / file.relative_to(source)), text.inside(root, file, where)
        is_empty = False
    if is_empty:
        lack = "has no files" if os.path.isdir(source) else "is not a file or folder"
        raise where.error(f"files: {shown(named)} {lack}")


def _listed(folder: Path, above: list[Path], root: Path, where: Where) -> Iterator[Path]:
    """Yield a folder's files but the hidden ones, so that a stray .env reaches no layer."""
    if (real := text.inside(root, folder, where)) in above:
        raise where.error(f"files: the link {shown(folder)} forms a loop")
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if name.startswith(".") or name.endswith("~") or name in _UNWANTED:
            continue
        if os.path.isdir(path := folder / name):
            yield from _listed(path, [*above, real], root, where)
        elif os.path.isfile(path):
            yield path
        else:
            raise where.error(f"files: {shown(path)} is not a file or folder")


def why_refused(path: str) -> str:
    """Say why `files` cannot have this path, whatever the base. Nothing means that it can."""
    parts = path.split("/")
    if ".." in parts or not path.isprintable():
        return "has `..` or a character that cannot be printed"
    if any(len(part.encode()) > 200 for part in parts) or len(path.encode()) > 1000:
        return "is longer than the limit of 200 bytes for a name, or 1000 in all"
    return (
        "has a name that starts with .wh., which marks a deleted file in an image layer"
        if "/.wh." in path
        else forbidden(path)
    )


def as_added(content: bytes, source: Path, path: str) -> bytes:
    """Return a source's content as the image will have it at this path."""
    is_script = (bare := content.removeprefix(codecs.BOM_UTF8)).startswith(b"#!") and bare.isascii()
    if is_script or path.endswith(_TEXT_SUFFIXES) or source.name.endswith(_TEXT_SUFFIXES):
        return re.sub(r"\r\r\n|\r\n?", "\n", text.decode(content, source)).encode()
    return content
