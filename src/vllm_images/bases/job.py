"""Read a base that has been found. A job is the build of a plan on one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from vllm_images.catalog.lock import Resolution
from vllm_images.oci.image import Image
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.oci.relay import Relay
from vllm_images.oci.summary import Summary
from vllm_images.plan.image_config import Stamp
from vllm_images.plan.model import Plan
from vllm_images.plan.request import BaseRequest
from vllm_images.progress import Reporter
from vllm_images.sources import base_index
from vllm_images.sources.image import ImageFiles, open_files
from vllm_images.sources.summaries import Summaries
from vllm_images.workspace import Workspace

if TYPE_CHECKING:
    from vllm_images.containers.engine import Engine
    from vllm_images.containers.image import LocalImage
    from vllm_images.installing.installation import Installation

_UNSTAMPED = Stamp()


@dataclass(frozen=True)
class Base:
    """This is one image, with at least one of the two places where it can be."""

    request: BaseRequest
    digest: str
    remote: Image | None = None  # in a registry or a layout
    local: LocalImage | None = None  # in the engine
    may_be_stale: bool = False  # it may be an older copy of what its name means by now

    def in_engine(self, engine: Engine, reporter: Reporter) -> LocalImage:
        """Return the engine's copy, which it pulls or loads if it has none."""
        found = self.local or (self.remote and engine.find_copy(self.remote, self._pinned))
        return found or self.pull(engine, reporter)

    def pull(self, engine: Engine, reporter: Reporter) -> LocalImage:
        if self.remote and self._pinned is None:
            return engine.load(self.remote, reporter)
        reporter.say(f"pulling {self.request.source}")
        return engine.pull(Reference.parse(str(self._pinned)), self.request.platform, reporter)

    @property
    def _pinned(self) -> str | None:
        if self.request.is_layout:
            return None
        return str(Reference.parse(self.request.source).pinned(self.digest))


class BaseReader:
    def __init__(self, workspace: Workspace, base: Base, pushed: str | None = None) -> None:
        """`pushed` is a tag that an image on this base will be pushed to."""
        self.base, self.cache, self.reporter = base, workspace.cache, workspace.reporter
        to = Reference.parse(pushed) if pushed else None
        usual = workspace.repository if base.request.pin and workspace.registry else None
        self.summaries = Summaries(self.cache, self.reporter, to.name if to else usual, usual)
        # Within one registry the layers are mounted, and a layout is cheap to read again.
        origin = base.remote.store if base.remote else None
        is_far = to and isinstance(origin, Repository) and origin.reference.registry != to.registry
        # This takes each layer of the base that is read.
        self.relay_to = Repository(to, self.reporter, push=True) if to and is_far else None

    @property
    def indexed(self) -> base_index.Index | None:
        """Return what the lock's index says of this base, for this request."""
        request = self.base.request
        index = request.pin.index if request.pin else None
        return base_index.find(index, self.base.digest, request.search)

    @property
    def summary(self) -> Summary | None:
        """With this, the base can be read with none of its layers."""
        pinned = self.base.remote and (self.indexed or {}).get("summary")
        return self.summaries.open(pinned) if pinned else None

    def open(self, image: Image | LocalImage) -> ImageFiles:
        """Locate the packages in a copy of the base, or in the image built on it."""
        request, known = self.base.request, None
        if image is self.base.remote and isinstance(image, Image):
            if (indexed := self.indexed) and (summary := self.summary):
                known = indexed, summary
            elif request.pin and request.pin.index and "summary" not in (indexed or {}):
                cause = (
                    f"the lock has no summary of the base {request.name} for this digest and recipe"
                )
                self.reporter.say(
                    f"{cause}, so every layer is read, which is slow; run `vllm-images lock` to "
                    "avoid that"
                )
            if self.relay_to:
                image = replace(image, store=Relay(image.store, self.relay_to))
        return open_files(request.name, image, request.search, self.cache, self.reporter, known)

    @property
    def resolution(self) -> Resolution | None:
        """Return the lock's packages, if they were resolved for this very base."""
        locked = self.base.request.install and self.base.request.install.resolution
        return locked if locked and locked.base == self.base.digest else None

    def installation(
        self, base: ImageFiles, image: Image | LocalImage, earlier: Resolution | None = None
    ) -> Installation:
        """Return the `install` on the base. With no resolution, it makes one in memory."""
        from vllm_images.installing.installation import Installation

        known, digest = earlier or self.resolution, self.base.digest
        return Installation(
            self.base.request, base, image.settings, digest, known, self.cache, self.reporter
        )


class Job(BaseReader):
    def __init__(
        self,
        workspace: Workspace,
        plan: Plan,
        base: Base,
        pushed: str | None = None,
        stamp: Stamp = _UNSTAMPED,
    ) -> None:
        super().__init__(workspace, base, pushed)
        self.plan, self.stamp = plan, stamp

    def stamp_on(self, base: ImageFiles, installation: Installation | None) -> Stamp:
        """Add vLLM's version, unless a step that has yet to run may change it."""
        install = self.plan.recipe.values.install
        version = "" if install and "vllm" in install.replace else base.tree.version("vllm")
        added = installation.resolution.packages if installation else []
        version = next((each.version for each in added if each.name == "vllm"), version)
        return self.stamp._replace(vllm=version or "")
