"""A job is a plan with its base, and reads that base at most once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from vllm_images.cache import Cache
from vllm_images.catalog.lock import Resolution
from vllm_images.oci.image import Image
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.oci.registry import Repository
from vllm_images.oci.relay import Relay
from vllm_images.plan.image_config import Stamp
from vllm_images.plan.model import Plan
from vllm_images.progress import Reporter
from vllm_images.runtime.patching.judge import changed_paths
from vllm_images.sources import base_index
from vllm_images.sources.copies import Search
from vllm_images.sources.image import ImageFiles, open_files
from vllm_images.sources.inputs import recipe_inputs
from vllm_images.sources.summaries import SOURCE_SUFFIXES, Summaries
from vllm_images.workspace import Workspace

if TYPE_CHECKING:
    from vllm_images.containers.engine import Engine
    from vllm_images.containers.image import LocalImage
    from vllm_images.installing.installation import Installation

_UNSTAMPED = Stamp()


@dataclass(frozen=True)
class Base:
    """This is one image, with at least one of the two places where it can be."""

    digest: str
    remote: Image | None = None  # in a registry or a layout
    local: LocalImage | None = None  # in the engine
    may_be_stale: bool = False  # it may be an older copy of what its name means by now


@dataclass(frozen=True)
class Job:
    plan: Plan
    base: Base
    cache: Cache
    reporter: Reporter
    summaries: Summaries
    relay_to: Repository | None = None  # takes each layer of the base that is read
    stamp: Stamp = _UNSTAMPED

    @property
    def indexed(self) -> base_index.Index | None:
        """Return what the lock's index says of this base, for this recipe."""
        index = self.plan.pin.index if self.plan.pin else None
        return base_index.find(index, self.base.digest, search_for(self.plan))

    @property
    def is_summarised(self) -> bool:
        """Tell whether the base can be read with none of its layers."""
        pinned = self.base.remote and (self.indexed or {}).get("summary")
        return bool(pinned and self.summaries.open(pinned))

    def base_in(self, engine: Engine) -> LocalImage:
        """Return the engine's copy of the base, which it pulls or loads if it has none."""
        base = self.base
        found = base.local or (base.remote and engine.find_copy(base.remote, self._pinned))
        return found or self.pull(engine)

    def pull(self, engine: Engine) -> LocalImage:
        plan, base = self.plan, self.base
        if base.remote and self._pinned is None:
            return engine.load(base.remote, self.reporter)
        self.reporter.say(f"pulling {plan.source}")
        return engine.pull(Reference.parse(str(self._pinned)), plan.platform, self.reporter)

    @property
    def _pinned(self) -> str | None:
        if self.plan.base.startswith(LAYOUT_PREFIX):
            return None
        return str(Reference.parse(self.plan.source).pinned(self.base.digest))

    def open(self, image: Image | LocalImage) -> ImageFiles:
        """Locate the plan's packages in a copy of its base, or in the image built on it."""
        plan, search, indexed, summary = self.plan, search_for(self.plan), None, None
        if plan.pin and plan.pin.index and image is self.base.remote:
            if (indexed := self.indexed) and "summary" in indexed:
                summary = self.summaries.open(indexed["summary"])
                search = search._replace(files=search.files.union(indexed["summary"]["files"]))
            if not (summary or (indexed and base_index.covers_destinations(indexed, search))):
                cause = f"the lock's index of {plan.base} does not cover this digest and recipe"
                self.reporter.say(f"{cause}, so every layer is read; `vllm-images lock` mends it")
        if self.relay_to and isinstance(image, Image) and image is self.base.remote:
            image = replace(image, store=Relay(image.store, self.relay_to))
        return open_files(plan.base, image, search, self.cache, self.reporter, indexed, summary)

    def stamp_on(self, base: ImageFiles, installation: Installation | None) -> Stamp:
        """Add vLLM's version, unless a step that has yet to run may change it."""
        install = self.plan.recipe.values.install
        version = "" if install and "vllm" in install.replace else base.tree.version("vllm")
        added = installation.resolution.packages if installation else []
        version = next((each.version for each in added if each.name == "vllm"), version)
        return self.stamp._replace(vllm=version or "")

    @property
    def resolution(self) -> Resolution | None:
        """Return the lock's packages, if they were resolved for this very base."""
        locked = self.plan.install and self.plan.install.resolution
        return locked if locked and locked.base == self.base.digest else None

    def installation(
        self, base: ImageFiles, image: Image | LocalImage, earlier: Resolution | None = None
    ) -> Installation:
        """Return the plan's `install` on the base. With no resolution, it makes one in memory."""
        from vllm_images.installing.installation import Installation

        known, digest = earlier or self.resolution, self.base.digest
        return Installation(
            self.plan, base, image.settings, digest, known, self.cache, self.reporter
        )


def search_for(plan: Plan) -> Search:
    paths = frozenset(
        each.path for variant in plan.recipe.variants for each in recipe_inputs(variant)
    )
    scripts = plan.recipe.values.serve.source
    changed = (
        path for patch in plan.patches if "plugin" not in patch for path in changed_paths(patch)
    )
    files = frozenset(path for path in changed if not path.endswith(SOURCE_SUFFIXES))
    if plan.install and plan.install.resolution:
        files = files.union(plan.install.resolution.reads)
    return Search(plan.packages, plan.env, scripts, paths, frozenset(plan.added), files)


def make_job(
    workspace: Workspace,
    plan: Plan,
    base: Base,
    pushed: str | None = None,
    stamp: Stamp = _UNSTAMPED,
) -> Job:
    """`pushed` is a tag that the image will be pushed to."""
    to = Reference.parse(pushed) if pushed else None
    usual = workspace.repository if plan.pin and workspace.registry else None
    origin = base.remote.store if base.remote else None
    # Within one registry the layers are mounted, and a layout is cheap to read again.
    is_far = to and isinstance(origin, Repository) and origin.reference.registry != to.registry
    relay_to = Repository(to, workspace.reporter, push=True) if to and is_far else None
    summaries = Summaries(workspace.cache, workspace.reporter, to.name if to else usual, usual)
    return Job(plan, base, workspace.cache, workspace.reporter, summaries, relay_to, stamp)
