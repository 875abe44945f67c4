"""What a command works in: the project, its plans, the cache. Each is made on first use."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_images.cache import Cache
from vllm_images.catalog.project import PACKAGE, ProjectFiles
from vllm_images.catalog.recipes import Catalog
from vllm_images.errors import BadInput
from vllm_images.oci.reference import LAYOUT_PREFIX, normal_base

if TYPE_CHECKING:
    from vllm_images.plan.model import Plan
    from vllm_images.plan.planner import Planner


class Workspace:
    def __init__(self, directory: Path | None, runtime: Path = PACKAGE / "runtime") -> None:
        self.directory = directory
        self.runtime = runtime

    @cached_property
    def project(self) -> ProjectFiles:
        return ProjectFiles.find(self.directory)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.project)

    @cached_property
    def cache(self) -> Cache:
        return Cache.default()

    @cached_property
    def planner(self) -> Planner:
        from vllm_images.catalog.lock import load_pins
        from vllm_images.catalog.toolchain import load_toolchain
        from vllm_images.plan.planner import Planner

        return Planner(load_toolchain(self.project, self.runtime), load_pins(self.project))

    def plan(self, target: str, base: str | None = None, platform: str | None = None) -> Plan:
        recipe = self.catalog.recipe(target)
        return self.planner.plan(
            recipe,
            self.catalog.patches(recipe),
            self.catalog.wheels(recipe),
            base,
            platform,
        )

    def plans(self, targets: Sequence[str] | None) -> list[Plan]:
        """Of every target, if none is named."""
        names = map(self.project.target, targets) if targets else self.project.targets
        return [self.plan(name) for name in dict.fromkeys(names)]

    def image_name(self, typed: str) -> str:
        """A layout typed as an argument is relative to here; in a plan, to the project."""
        name = normal_base(typed)
        if not name.startswith(LAYOUT_PREFIX):
            return name
        path = Path(name.removeprefix(LAYOUT_PREFIX)).resolve()
        inside = path.is_relative_to(self.project.root)
        return LAYOUT_PREFIX + (os.path.relpath(path, self.project.root) if inside else str(path))

    def repository(self, registry: str | None, needed_to: str = "") -> str:
        from vllm_images.catalog.settings import repository

        name = repository(self.project, registry)
        if needed_to and not self.has_registry(registry):
            raise BadInput(
                f"there is no registry to {needed_to}: pass --registry HOST/PREFIX (REGISTRY=... "
                "with make), or set `registry` in vllm-images.yaml"
            )
        return name

    def has_registry(self, registry: str | None) -> bool:
        from vllm_images.catalog.settings import find_registry

        return find_registry(self.project, registry) is not None

    def close(self) -> None:
        if "cache" in vars(self):
            self.cache.trim()
