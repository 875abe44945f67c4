"""An operation runs in a workspace, whose parts are each made on first use."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from vllm_images import atomic
from vllm_images.cache import Cache
from vllm_images.catalog.project import ProjectFiles
from vllm_images.catalog.recipes import Catalog, Recipe
from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.oci.reference import (
    DOCKER_HUB,
    LAYOUT_PREFIX,
    Reference,
    as_layout,
    names_archive,
    normal_base,
    normal_platform,
)
from vllm_images.progress import SILENT, Reporter

if TYPE_CHECKING:
    from vllm_images.catalog.lock import Lock, Resolution
    from vllm_images.catalog.settings import Settings
    from vllm_images.catalog.text import Pending
    from vllm_images.containers.engine import Engine
    from vllm_images.models.configs import ModelConfigs
    from vllm_images.models.facts import Served
    from vllm_images.oci.image import Image
    from vllm_images.plan.image_config import Stamp
    from vllm_images.plan.model import Plan
    from vllm_images.plan.planner import Planner

P = ParamSpec("P")
T = TypeVar("T")
_SHARED_PARTS = ("cache", "engine_or_absence", "models", "_lock", "resolved")


class Workspace:
    def __init__(
        self, files: ProjectFiles, registry: str | None = None, reporter: Reporter = SILENT
    ) -> None:
        self.files = files
        self.catalog = Catalog(files)
        self.cache = Cache.default()
        self.reporter = reporter
        self.resolved: dict[tuple[str, str], Resolution] = {}  # in memory, by base and `install`
        self._typed_registry = registry

    @classmethod
    def open(
        cls, directory: Path | None, registry: str | None = None, reporter: Reporter = SILENT
    ) -> Workspace:
        files = ProjectFiles.find(directory)
        if atomic.recover(files.root):
            reporter.note(
                "an earlier command was killed while writing files, so its changes were rolled "
                "back; run that command again if you still need it"
            )
        return cls(files, registry, reporter)

    def perform(
        self, operation: Callable[Concatenate[Workspace, P], T], /, *args: P.args, **named: P.kwargs
    ) -> T:
        """Run an operation, and tidy up after it."""
        try:
            return operation(self, *args, **named)
        finally:
            self.reporter.finish()
            self.cache.trim()

    def with_pending(self, changes: Pending) -> Workspace:
        """Return the workspace as it would be with these files changed. Nothing is written."""
        changed = Workspace(self.files.with_pending(changes), self._typed_registry, self.reporter)
        vars(changed).update({k: v for k, v in vars(self).items() if k in _SHARED_PARTS})
        changed.planner.pins = self.planner.pins
        changed.planner.installs = self.planner.installs
        changed.planner.commits = self.planner.commits
        return changed

    @property
    def targets(self) -> list[str]:
        return list(self.files.targets)

    def plan(self, target: str, base: str | None = None, platform: str | None = None) -> Plan:
        """Return all that goes into a target's image, if wanted on another base or platform."""
        base, platform = base and self.image_name(base), platform and normal_platform(platform)
        return self.planner.plan(self.catalog.recipe(target), base, platform)

    def plans(self, targets: Iterable[str] = ()) -> list[Plan]:
        """Return the plans of the named targets, or of all targets."""
        names = dict.fromkeys(map(self.files.target, targets)) or self.targets
        return [self.plan(name) for name in names]

    @cached_property
    def planner(self) -> Planner:
        from vllm_images.catalog.toolchain import load_toolchain
        from vllm_images.plan.planner import Planner

        lock = self._lock
        toolchain = load_toolchain(self.files)
        return Planner(
            self.catalog, toolchain, lock.pins, lock.installs, lock.commits, self._locked_memory
        )

    def _locked_memory(self, recipe: Recipe) -> dict[str, int | None] | None:
        """A plan's hash must be the same on every machine, so only the lock may tell."""
        if not (served := self.models.as_locked(recipe)):
            return None
        from vllm_images.memory.estimate import estimate

        found = estimate(recipe, served, None)
        return asdict(found.memory) if found else None

    def served(self, recipes: Sequence[Recipe]) -> dict[str, Served]:
        """Return what is known of each server's model and draft, by the recipe's title."""
        return self.models.served(recipes)

    @cached_property
    def models(self) -> ModelConfigs:
        from vllm_images.models.configs import ModelConfigs

        return ModelConfigs(self.files.root, self._lock.models, self.cache)

    @cached_property
    def _lock(self) -> Lock:
        from vllm_images.catalog.lock import load_lock

        return load_lock(self.files)

    @cached_property
    def settings(self) -> Settings:
        from vllm_images.catalog.settings import load_settings

        return load_settings(self.files)

    @cached_property
    def registry(self) -> str | None:
        from vllm_images.catalog.settings import github_registry, normal_registry

        if self._typed_registry:
            return normal_registry(self._typed_registry)
        return self.settings.registry or github_registry(self.files)

    @property
    def source_url(self) -> str:
        return self.stamp(self.registry).source

    def stamp(self, place: str | None) -> Stamp:
        """Return what images in that registry say of the project's git repository."""
        from vllm_images.catalog.settings import head_commit, remote_source
        from vllm_images.plan.image_config import Stamp

        stated = self.settings.source
        source = remote_source(self.files, place) if stated is None else stated
        return Stamp(source, *head_commit(self.files))

    @property
    def repository(self) -> str:
        """Return REGISTRY/NAME, or NAME alone where images are only local."""
        return f"{self.registry}/{self.settings.name}" if self.registry else self.settings.name

    def require_registry(self, purpose: str) -> None:
        if not self.registry:
            raise BadInput(
                f"there is no registry to {purpose}: pass --registry HOST/PREFIX (REGISTRY=... "
                "with make), or set `registry` in vllm-images.yaml"
            )

    @cached_property
    def engine_or_absence(self) -> Engine | str:
        from vllm_images.containers.engine import Engine

        try:
            return Engine()
        except Unreachable as error:
            return str(error)

    @property
    def engine(self) -> Engine | None:
        return None if isinstance(self.engine_or_absence, str) else self.engine_or_absence

    def require_engine(self, advice: str = "") -> Engine:
        if self.engine is None:
            raise Unreachable(f"{self.engine_or_absence}\n{advice}".strip())
        return self.engine

    def image_name(self, typed: str) -> str:
        """Spell an image as plans do. A typed layout is relative to here, not to the project."""
        name = normal_base(as_layout(typed))
        if not name.startswith(LAYOUT_PREFIX):
            return name
        path = Path(name.removeprefix(LAYOUT_PREFIX)).resolve()
        inside = path.is_relative_to(self.files.root)
        return LAYOUT_PREFIX + (os.path.relpath(path, self.files.root) if inside else str(path))

    def is_local_name(self, name: str) -> bool:
        """Tell whether this is the project's name with no registry, which reads as Docker Hub's."""
        if name.startswith(LAYOUT_PREFIX):
            return False
        own, reference = Reference.parse(self.settings.name), Reference.parse(name)
        # With a registry, a name such as team/images is free to mean a real one on Docker Hub.
        is_free = self.registry and "/" in self.settings.name
        return reference.name == own.name and own.registry == DOCKER_HUB and not is_free

    def require_published(self, name: str) -> None:
        """Fail for the project's local name, so that no registry is ever asked about it."""
        if self.is_local_name(name):
            cause = "" if self.engine else f" ({self.engine_or_absence})"
            shown = name.removeprefix(f"{DOCKER_HUB}/").removeprefix("library/")
            raise Failure(
                f"{shown} is not in the local engine{cause}, and no registry is set to pull it from"
            )

    def open_image(self, name: str, platform: str | None, digest: str | None = None) -> Image:
        """Open an image in a registry, a layout or an archive."""
        from vllm_images.oci.archive import open_archive
        from vllm_images.oci.layout import open_layout
        from vllm_images.oci.registry import Repository

        if name.startswith(LAYOUT_PREFIX):
            path = self.files.root / name.removeprefix(LAYOUT_PREFIX)
            if names_archive(str(path)) and not path.is_dir():
                return open_archive(path, platform, digest)
            return open_layout(name, self.files.root, platform, digest)
        self.require_published(name)
        return Repository(Reference.parse(name), self.reporter, self.cache).image(platform)
