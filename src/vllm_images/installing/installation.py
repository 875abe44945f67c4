"""Take an `install` on one base from its resolution to the files that it leaves."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from vllm_images.cache import Cache
from vllm_images.catalog.lock import Resolution
from vllm_images.installing import NeedsDocker
from vllm_images.installing.applying import apply
from vllm_images.installing.fetching import Fetched, Fetcher
from vllm_images.installing.layered import Layered
from vllm_images.oci.image import parse_env
from vllm_images.plan.request import BaseRequest
from vllm_images.progress import Reporter
from vllm_images.sources import Source
from vllm_images.sources.image import ImageFiles


@dataclasses.dataclass
class Installation:
    """Each step is taken when it is first needed, and may raise NeedsDocker."""

    request: BaseRequest
    base: ImageFiles
    settings: Mapping[str, Any]  # of the base
    digest: str  # of the base
    known: Resolution | None  # the lock's, or one made earlier, for this very base
    cache: Cache
    reporter: Reporter

    @cached_property
    def resolution(self) -> Resolution:
        if self.known:
            return self.known
        from vllm_images.installing.resolving import resolve  # a locked build needs no resolver

        install = self._fetcher.install
        if install.built_from_source:
            raise NeedsDocker(install.built_from_source)
        env, platform = parse_env(self.settings), self.request.platform
        wheels = resolve(self._fetcher, self.base, env, platform) if install.values.packages else []
        return Resolution(base=self.digest, install=install.key, packages=wheels)

    @cached_property
    def wheels(self) -> list[Fetched]:
        return self._fetcher.locked(self.resolution.packages)

    @property
    def files(self) -> ImageFiles:
        """Return the base with the wheels in it, if they pass the guards."""
        return self._applied[1]

    @property
    def stack(self) -> Layered:
        return self._applied[0]

    def source(self) -> Source:
        return dataclasses.replace(self.files.source(), has_install=True)

    @cached_property
    def _applied(self) -> tuple[Layered, ImageFiles]:
        stack = Layered(self.base.stack)
        wheels = list(zip(self.resolution.packages, self.wheels, strict=True))
        return stack, apply(self.request, self.base, self.settings, stack, wheels)

    @cached_property
    def _fetcher(self) -> Fetcher:
        assert self.request.install
        return Fetcher(self.request.install, self.cache, self.reporter)
