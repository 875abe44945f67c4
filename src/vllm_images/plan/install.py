"""Work out what a recipe's `install` asks for, and whether the lock answers that."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images.catalog import text
from vllm_images.catalog.files import package_sources
from vllm_images.catalog.lock import FILE_NAME, Pin, Resolution
from vllm_images.catalog.packages import is_git, is_pinned
from vllm_images.catalog.recipe_schema import Install
from vllm_images.catalog.recipes import MAX_WHEEL_BYTES, Catalog, Recipe
from vllm_images.errors import BadInput, Where
from vllm_images.runtime.locating.interpreter import SEARCH_VARIABLES

_LATER_KEYS = ("extra_indexes", "find_links", "remove")  # left out if unused, so no hash changes
LocalWheels = Mapping[str, tuple[str, bytes]]  # file name and content, by the recipe's text
Sources = Mapping[str, Mapping[str, bytes]]  # the files of a package's folder, by the same


class DockerStep(NamedTuple):
    """This is something that only a container can do."""

    text: str
    installs: bool = False
    changes_python: bool = True  # it may add or change what vLLM imports


UNRESOLVED = DockerStep("`install`", installs=True)  # which may yet be resolved without one


@dataclass(frozen=True)
class PlannedInstall:
    values: Install
    where: Where
    local: LocalWheels
    sources: Sources
    folders: Mapping[str, Path]  # of `find_links`, by the recipe's text
    key: str  # a hash of all that decides the resolution, but for the base and the indexes
    resolution: Resolution | None  # the lock's, if that is for this key and this base
    lack: str  # why no image can be made until `lock` has run
    is_base_locked: bool

    @property
    def built_from_source(self) -> str:
        """Name a package that only the base's own installer can build, if there is one."""
        urls = (f"{each} is a git URL" for each in self.values.packages if is_git(each))
        return next(urls, "") or next(
            (f"{each} must be built from source" for each in self.sources), ""
        )

    @property
    def needs_docker(self) -> list[DockerStep]:
        """Return the step with its reason, or with none if `lock` made no entry for it."""
        if self.built_from_source:
            return [DockerStep(f"`install`, as {self.built_from_source}", installs=True)]
        if self.resolution and self.resolution.needs_docker:
            return [DockerStep(f"`install`, as {self.resolution.needs_docker}", installs=True)]
        return [UNRESOLVED] if self.is_base_locked and not self.resolution else []

    @property
    def suits_pip(self) -> bool:
        """Tell whether the base's own installer can be left to resolve it."""
        has_more_sources = self.values.extra_indexes or self.values.find_links
        return all(map(is_pinned, self.values.packages)) and not has_more_sources

    def unresolvable(self, cause: str) -> BadInput:
        """Return the error for what cannot be resolved here, and does not suit pip either."""
        advice = "Docker can install that if every package is pinned, and from one index"
        return self.where.error(f"`install` cannot be resolved, as {cause}; {advice}")

    def linked(self) -> dict[str, bytes]:
        """Return the locked wheels that lie in the folders of `find_links`, by name."""
        names = [each.file for each in self.resolution.packages] if self.resolution else []
        names = sorted(set(names) - {name for name, _ in self.local.values()})
        paths = (folder / name for folder in reversed([*self.folders.values()]) for name in names)
        return {
            each.name: text.read_bytes(each, MAX_WHEEL_BYTES) for each in paths if each.exists()
        }


def plan_install(
    catalog: Catalog, recipe: Recipe, pin: Pin | None, locked: Resolution | None, is_own_base: bool
) -> PlannedInstall | None:
    values = recipe.values.install
    if not (values and (values.packages or values.remove)):
        return None
    local, where = catalog.wheels(recipe), recipe.origin.find("install", "packages").where
    sources = package_sources(recipe, catalog.project)
    asked = [
        described(values, local, sources),
        {name: hashlib.sha256(wheel).hexdigest() for name, wheel in local.values()},
        {name: value for name, value in recipe.values.env.items() if name in SEARCH_VARIABLES},
    ]
    key = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
    fits = locked and pin and (locked.base, locked.install) == (pin.digest, key)
    lack = "" if fits else _lack(recipe, values, locked, key, is_own_base)
    folders = catalog.wheel_folders(recipe)
    found = PlannedInstall(
        values, where, local, sources, folders, key, locked if fits else None, lack, pin is not None
    )
    hashes = {each.file: each.sha256 for each in locked.packages} if locked else {}
    for name, content in found.linked().items():
        if hashlib.sha256(content).hexdigest() != hashes[name]:
            where = recipe.origin.find("install", "find_links").where
            cause = f"{name} has changed since it was locked; run `vllm-images lock {recipe.name}`"
            return replace(found, resolution=None, lack=f"{where}: {cause}")
    return found


def source_folder(files: Mapping[str, bytes]) -> str:
    """Return the name that a package's folder has in the build, which is a hash of its files."""
    listed = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return "source-" + hashlib.sha256(json.dumps(listed, sort_keys=True).encode()).hexdigest()[:12]


def described(values: Install, local: LocalWheels, sources: Sources) -> dict[str, Any]:
    """Return install.json, which the Dockerfile's step reads."""
    names = {typed: name for typed, (name, _) in local.items()}
    names |= {typed: source_folder(files) for typed, files in sources.items()}
    packages = [f"./{names[each]}" if each in names else each for each in values.packages]
    unused = {key for key in _LATER_KEYS if not getattr(values, key)}
    return values.model_dump(exclude=unused) | {"packages": packages}


def _lack(
    recipe: Recipe, values: Install, locked: Resolution | None, key: str, is_own_base: bool
) -> str:
    advice = f"run `vllm-images lock {recipe.name}`"
    if locked and is_own_base:
        other = "another base" if locked.install == key else "another `install`"
        where = recipe.origin.find("install").where
        return f"{where}: {FILE_NAME} has the packages of {recipe.name} only for {other}; {advice}"
    for index, package in enumerate(values.packages):
        if not is_pinned(package):
            where = recipe.origin.find("install", "packages", index).where
            if not is_own_base:
                advice = (
                    "the lock covers only the recipe's own base and platform, so pin it with =="
                )
            return f"{where}: {package!r} is not pinned, so it needs an entry in the lock; {advice}"
    return ""
