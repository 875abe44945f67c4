"""Keep a source's files in a git work tree, in which a patch is edited or a conflict resolved.

Git is there for the user. What has changed is found by hashes, whatever they commit or ignore.
"""

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vllm_images import atomic, git
from vllm_images.catalog.patch_schema import package_path
from vllm_images.errors import BadInput, Where, shown
from vllm_images.patchwork.edited_files import files_under, is_litter, read_edited
from vllm_images.runtime.patching.judge import content_hash
from vllm_images.runtime.patching.tree import Changes, Tree, package_of, split_lines, to_text

FORMAT = 1
_STATE = ".git/vllm-images.json"
_IDENTITY = ("-c", "user.name=vllm-images", "-c", "user.email=vllm-images@localhost")
_HIDDEN = re.compile(r"\.(?!.*\.sw.$|DS_Store|#|.*_cache$).*")  # less what editors leave
_MARKER = re.compile(r"([<>|])\1{6}(\s|$)")


@dataclass(frozen=True)
class Origin:
    """This says where a work tree's files came from, and what saving them does."""

    patch: str
    source: str
    companions: list[str]
    target: str | None
    packages: list[str]
    earlier: dict[str, str | None]  # the files as the patches before this one left them
    is_new: bool = False  # there is no such patch yet
    replaces: str | None = None  # the digest of the form that was applied; else one is added
    form_keys: dict[str, Any] = field(default_factory=dict)  # of the form to add
    conflicted: list[str] = field(default_factory=list)
    carries: str | None = None  # the digest of the form that was merged into this source
    bases: dict[str, str] = field(default_factory=dict)  # of the targets that were on this source


class WorkTree:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            state = json.loads((folder / _STATE).read_bytes())
            if state["format"] != FORMAT:
                raise BadInput(
                    f"{shown(folder)} was written by a newer vllm-images; upgrade vllm-images"
                )
            if state.get("unfinished"):
                raise BadInput(
                    f"{shown(folder)} was left half written; remove it, or choose another --dir"
                )
            self.origin = Origin(**state["origin"])
            self._original: dict[str, str] = state["original"]
            self.saved: dict[str, str | None] = state["saved"]
        except (OSError, ValueError, KeyError, TypeError):
            raise BadInput(
                f"{shown(folder)} is not a work tree of `patch edit`; run `patch edit` first, or "
                "pass --dir"
            ) from None

    @cached_property
    def differences(self) -> dict[str, str | None]:
        """Return the hash of each file in the packages that is not the source's.

        It is taken once, so that an edit made while a save runs does not count as saved.
        """
        found = {
            path: content_hash(file.read_bytes())
            for path, file in files_under(self.folder).items()
            if package_of(path) in self.origin.packages
        }
        paths = sorted(found.keys() | self._original.keys())
        return {p: found.get(p) for p in paths if found.get(p) != self._original.get(p)}

    def unsaved(self) -> list[str]:
        if not self.differences:  # nothing can be lost
            return []
        return sorted({path for path, _ in self.differences.items() ^ self.saved.items()})

    def takes_upstreams_side(self, before: Tree) -> bool:
        """Tell whether a conflict was laid out here, and resolved so that no change is left."""
        if not (self.origin.carries and self.saved):
            return False
        return all(
            (content or b"").split() == (before.read(path) or b"").split()
            for path, content in self.changes(before).items()
        )

    def oddities(self) -> dict[str, str]:
        """Return what has been done in the packages that no patch can hold, by path."""
        found = {}
        for package in self.origin.packages:
            for folder, subfolders, names in os.walk(self.folder / package):
                for file in (Path(folder, name) for name in (*subfolders, *names)):
                    path = file.relative_to(self.folder).as_posix()
                    if _HIDDEN.fullmatch(file.name):
                        found[path] = (
                            "a patch cannot contain a hidden file; add it with a recipe's `files`"
                        )
                    elif file.is_symlink() and not file.is_file():
                        found[path] = (
                            "a patch cannot contain a link; copy the file that it points to"
                        )
                    elif _is_program(file) and not _is_program(self.folder / _STATE):
                        found[f"the executable bit of {path}"] = (
                            "a patch cannot change a file's mode"
                        )
                subfolders[:] = [name for name in subfolders if not is_litter(name)]
        return found

    def strays(self) -> list[str]:
        """Return what lies beside the packages, and so can be no part of the patch."""
        names = (each.name for each in self.folder.iterdir() if not is_litter(each.name))
        return sorted(set(names) - set(self.origin.packages))

    def changes(self, before: Tree) -> Changes:
        """Return the edits, given the tree that the files were written from."""
        changes: Changes = {}
        for path, sha in self.differences.items():
            original = before.read(path)
            if path in self._original and content_hash(original) != self._original[path]:
                raise BadInput(
                    f"{path} has changed in {self.origin.source} since this work tree was made. "
                    "Run `patch edit` with another --dir, and apply your `git diff` there"
                )
            content = read_edited(self.folder / path, original) if sha else None
            if content != original:
                self._refuse_markers(path, original or b"", content or b"")
                changes[path] = content
        return changes

    def mark_saved(self, digest: str, left_out: Collection[str]) -> None:
        origin = replace(self.origin, is_new=False, replaces=digest, conflicted=[], carries=None)
        saved = {path: sha for path, sha in self.differences.items() if path not in left_out}
        _write_state(self.folder, origin, self._original, saved)

    def _refuse_markers(self, path: str, original: bytes, content: bytes) -> None:
        usual = set(split_lines(to_text(original)))
        for number, line in enumerate(split_lines(to_text(content)), 1):
            # Seven equals signs are also an underline in a docstring.
            divides = path in self.origin.conflicted and line.rstrip() == "=" * 7
            if (divides or _MARKER.match(line)) and line not in usual:
                raise Where(self.folder / path, number).error(
                    "a conflict marker is left here; resolve the conflict, and save again"
                )


def require_free(folder: Path) -> WorkTree | None:
    """Refuse a folder in which anything would be lost. Return the work tree that it holds."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    if not (folder / _STATE).is_file():
        raise BadInput(
            f"{shown(folder)} is not empty; move it away, or give `patch edit` or `patch rebase` "
            "another --dir"
        )
    held = WorkTree(folder)
    if unsaved := held.unsaved():
        raise BadInput(
            f"{shown(folder)} has unsaved edits in {', '.join(unsaved[:5])}. Keep them with "
            f"`patch save {held.origin.patch}`, or move or undo them"
        )
    return held


def write(folder: Path, origin: Origin, files: Mapping[str, bytes], changes: Changes) -> None:
    """Commit the source's files and lay the changes over them, so that `git diff` shows those."""
    held = require_free(folder)
    files = {path: content for path, content in files.items() if _is_editable(path)}
    git.run("--version")  # fail before anything is written
    packages = [*origin.packages, *(held.origin.packages if held else [])]
    there = [path for path in files_under(folder) if package_of(path) in packages] if held else []
    if held and (foreign := [p for p in there if package_of(p) not in held.origin.packages]):
        raise BadInput(f"{shown(folder / foreign[0])} would be overwritten; move it first")
    # If this is interrupted, the old state would take the new source's files for edits.
    atomic.write(folder / _STATE, json.dumps({"format": FORMAT, "unfinished": True}).encode())
    _write_files(folder, dict.fromkeys(there) | files)
    git.run("init", "--quiet", "--initial-branch=main", "--template=", cwd=folder)
    atomic.write(folder / ".git/info/exclude", b"__pycache__/\n")
    git.run("config", "core.autocrlf", "false", cwd=folder)
    git.run("rm", "-r", "--cached", "--force", "--quiet", "--ignore-unmatch", ".", cwd=folder)
    git.run("-c", "core.compression=0", "add", "--force", "--", *origin.packages, cwd=folder)
    git.run(*_IDENTITY, "commit", "--quiet", "--allow-empty", "-m", origin.source, cwd=folder)
    _write_files(folder, changes)
    if added := [path for path, new in changes.items() if new is not None and path not in files]:
        git.run("--literal-pathspecs", "add", "--intent-to-add", "--force", *added, cwd=folder)
    original = {path: content_hash(content) for path, content in files.items()}
    written = {path: content_hash(content) for path, content in changes.items()}
    saved = {path: sha for path, sha in written.items() if sha != original.get(path)}
    _write_state(folder, origin, original, saved)


def _is_program(file: Path) -> bool:
    return file.is_file() and bool(file.stat().st_mode & 0o100)


def _is_editable(path: str) -> bool:
    """Tell whether a source's path stays inside its package, and would be seen when saving."""
    try:
        return not is_litter(package_path(path))
    except ValueError:
        return False


def _write_files(folder: Path, files: Mapping[str, bytes | None]) -> None:
    atomic.write_all({folder / path: content for path, content in files.items()}, folder)


def _write_state(folder: Path, origin: Origin, original: object, saved: object) -> None:
    state = {"format": FORMAT, "origin": asdict(origin), "original": original, "saved": saved}
    atomic.write(folder / _STATE, json.dumps(state).encode())
