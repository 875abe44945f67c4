"""Find a project's files, and the built-in catalogue behind them."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from vllm_images.catalog import document
from vllm_images.catalog.text import NOTHING, Pending, is_file
from vllm_images.catalog.validation import NAME, NAME_RULE
from vllm_images.errors import BUILTIN as BUILTIN
from vllm_images.errors import PACKAGE as PACKAGE
from vllm_images.errors import BadInput, shown, suggestion
from vllm_images.oci.reference import names_archive

YAML_SUFFIXES = (".yaml", ".yml")


class ProjectFiles:
    def __init__(
        self,
        root: Path,
        builtin: Path = BUILTIN,
        runtime: Path = PACKAGE / "runtime",
        writable: bool = True,
    ) -> None:
        self.runtime = runtime
        self.root = root.resolve()
        self.builtin = builtin.resolve()
        self.writable = writable
        self.pending = NOTHING

    @classmethod
    def find(cls, directory: Path | None) -> ProjectFiles:
        if directory is not None:
            if not (directory / "recipes").is_dir():
                raise BadInput(f"{directory} has no recipes/ folder; `vllm-images init` makes one")
            return cls(directory)
        here = Path.cwd()
        root = (
            here if (here / "recipes").is_dir() else next(filter(_is_project, here.parents), None)
        )
        return cls(root) if root else cls(BUILTIN, writable=False)

    @property
    def roots(self) -> list[Path]:
        """Return the places to look for a patch or a template, with the project first."""
        return list(dict.fromkeys([self.root, self.builtin]))

    def owns(self, path: Path) -> bool:
        """Tell a file of the project from a built-in one, though either may lie in the other."""
        return self.root_of(path) == self.root

    def root_of(self, path: Path) -> Path:
        holders = [root for root in self.roots if path.is_relative_to(root)]
        return max(holders, key=lambda root: len(root.parts))

    def own(self, path: str) -> Path:
        """Return a path to write to."""
        if not self.writable:
            raise BadInput(
                f"this command writes {path}, which needs a project, and there is none here; run "
                "`vllm-images init`, or pass -C DIR"
            )
        return self.root / path

    def new_folder(self, kind: str, name: str) -> Path:
        """Return the folder for a new patch, or for its files. It must not exist yet."""
        require_patch_name(name)
        folder = self.own(f"recipes/{kind}/{name}")
        if folder.exists():
            raise BadInput(
                f"{shown(folder)} exists already; remove it first, or choose another name"
            )
        return folder

    def with_pending(self, changes: Pending) -> ProjectFiles:
        """Return the project as it would be with these recipes and patches' files changed."""
        changed = copy.copy(self)
        real = {Path(os.path.realpath(path)): content for path, content in changes.items()}
        changed.pending = {**self.pending, **real}
        return changed

    def stages(self) -> list[Pending]:
        """Return what is pending in an order in which no YAML file names a file that is missing."""
        ordered = sorted(self.pending.items(), key=lambda each: each[0].suffix in YAML_SUFFIXES)
        written = {path: content for path, content in ordered if content is not None}
        return [written, {path: None for path, content in reversed(ordered) if content is None}]

    @cached_property
    def targets(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for entry in sorted(os.listdir(self.root / "recipes")):
            stem, suffix = os.path.splitext(entry)
            if suffix.lower() not in YAML_SUFFIXES or entry.startswith("."):
                continue
            path, name = self.root / "recipes" / entry, stem.lower()
            if not re.fullmatch(NAME, name) or len(name) > 100:
                raise BadInput(
                    f"{shown(path)}: rename this file. A target's name becomes an image tag, so "
                    f"it must be up to 100 {NAME_RULE}"
                )
            if name in found:
                raise BadInput(
                    f"{shown(found[name])} and {shown(path)} both define the target {name}; "
                    "rename or remove one"
                )
            found[name] = path
        return dict(sorted(found.items()))

    def patch_names(self) -> list[str]:
        return sorted({each.name for root in self.roots for each in root.glob("recipes/patches/*")})

    def target(self, typed: str) -> str:
        name = re.sub(r"^(\./)?recipes/|\.ya?ml$", "", typed.strip().lower())
        if name not in self.targets:
            hint = suggestion(name, self.targets) or "."
            known = ", ".join(self.targets) or "none yet"
            place = f"of the project in {self.root}" if self.writable else "that are built in"
            raise BadInput(f"unknown target {typed!r}{hint} The targets {place} are: {known}")
        return name


def _is_project(folder: Path) -> bool:
    """Other things have a recipes/ folder too, so one that lies above must show it is ours."""
    if not os.path.isdir(folder / "recipes"):
        return False
    if any(os.path.isfile(folder / f"vllm-images.{each}") for each in ("yaml", "yml", "lock")):
        return True
    for path in (folder / "recipes").glob("*.y*ml"):
        with suppress(BadInput):
            if document.load(path).mapping.keys() & {"base", "extends"}:
                return True
    return False


def names_image(typed: str) -> bool:
    """A target may be typed as its recipe's path, and any other word with / or : is an image."""
    is_recipe = re.fullmatch(r"(?i)\s*(\./)?recipes/[^/:]*|[^:]*\.ya?ml\s*", typed)
    return bool(re.search("[/:]", typed) or names_archive(typed)) and not is_recipe


def yaml_file(path: Path, pending: Pending = NOTHING) -> Path | None:
    """Return the file at this path, with either suffix or none given."""
    stem = str(path).removesuffix(".yaml").removesuffix(".yml")
    found = [
        Path(stem + suffix) for suffix in YAML_SUFFIXES if is_file(Path(stem + suffix), pending)
    ]
    if len(found) > 1:
        raise BadInput(f"both {shown(found[0])} and {shown(found[1])} exist; keep one")
    return found[0] if found else None


def require_patch_name(name: str, error: Callable[[str], BadInput] = BadInput) -> None:
    if not re.fullmatch(NAME, name):
        raise error(f"{name!r} is not a valid name for a patch; use {NAME_RULE}")
