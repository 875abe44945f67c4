"""Name a built image, and put it where it was asked for."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_images.bases.job import Job
from vllm_images.building.builder import Builder
from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.oci.archive import write_archive
from vllm_images.oci.hosts import unconnected
from vllm_images.oci.image import Image
from vllm_images.oci.push import push
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan.image_config import BASE_DIGEST_LABEL, BASE_NAME_LABEL
from vllm_images.sources.summaries import Pinned
from vllm_images.workspace import Workspace

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage

_NO_PLACE = (
    "To build without an engine, say where the image should go: PUSH=1 (--push), or "
    "OUTPUT=image.tar (--output)."
)
_TO_VERIFY = (
    "--verify has to start the image, so build on a machine that can run it, or leave out --verify."
)
_MAY_MOVE_BACK = (
    "would be built on a local copy of the base that may be out of date. Pull the base again. "
    "If you built it yourself, give it a name with no registry, such as my-base:1"
)


@dataclass(frozen=True)
class Destination:
    workspace: Workspace
    tags: list[str]  # the moving tag is last
    pushes: bool
    output: Path | None
    verifies: bool = False

    @property
    def needs_engine(self) -> bool:
        return self.is_engine or self.verifies

    @property
    def is_engine(self) -> bool:
        return not (self.pushes or self.output)

    def require_fit_for(self, job: Job) -> None:
        """Fail before the build if the image has nowhere to go, or could move a tag back."""
        if self.is_engine:
            self.workspace.require_engine(_NO_PLACE)
        platform = job.plan.platform
        if self.verifies and not self.workspace.require_engine(_TO_VERIFY).can_run(platform):
            raise Unreachable(f"this engine cannot run {platform}. {_TO_VERIFY}")
        if self.pushes:
            job.reporter.tell(unconnected(Reference.parse(self.tags[0]), job.stamp.source))
        if self.pushes and job.base.may_be_stale:
            tagged = self._repository(self.tags[-1]).find_image(None)
            labels = tagged.labels if tagged else {}
            is_namesake = labels.get(BASE_NAME_LABEL) == job.plan.base
            if is_namesake and labels.get(BASE_DIGEST_LABEL) != job.base.digest:
                raise Failure(f"{self.tags[-1]} {_MAY_MOVE_BACK}")

    def obstacle(self) -> str:
        """Say why only an engine, with its own certificates and mirrors, could push there."""
        try:
            if self.pushes:
                self._repository(self.tags[0]).http.connect()
        except Unreachable as error:
            return str(error)
        return ""

    def published(self, platform: str) -> str | None:
        """Return the digest that the first tag has in its registry, if it is there."""
        image = self._repository(self.tags[0]).find_image(platform)
        if image:
            self.workspace.reporter.say(f"{self.tags[0]} is published already; nothing to upload")
        return image.digest if image else None

    def deliver(self, image: Image | LocalImage, job: Job, upload: bool) -> str:
        """Return the manifest's digest, or the engine's id of an image that has no manifest yet."""
        reporter, first = self.workspace.reporter, Reference.parse(self.tags[0])
        if self.output:
            packed = image if isinstance(image, Image) else image.saved()
            write_archive(self.output, packed, self.tags, reporter)
        if not isinstance(image, Image):
            image.tag(self.tags)
            return image.engine.push(first, reporter) if upload else image.id
        if self.is_engine:
            from vllm_images.containers.building import with_health_check

            with_health_check(self.loaded(image, job), image).tag(self.tags)
        if upload:
            push(image, first, reporter)
        return image.digest

    def loaded(self, image: Image, job: Job) -> LocalImage:
        """Put the image in the engine with no tag, and send only what its base there lacks."""
        engine, reporter = self.workspace.require_engine(), self.workspace.reporter
        with suppress(Failure):  # the whole image can always be sent
            if base := job.base.remote:
                if not job.base.in_engine(engine, reporter).has_blobs_of(base):
                    job.base.pull(engine, reporter)
                return engine.load(image, reporter, len(base.layers))
        return engine.load(image, reporter)

    def _repository(self, tag: str) -> Repository:
        return Repository(Reference.parse(tag), self.workspace.reporter, push=True)


def move_tag(workspace: Workspace, source: str, tag: str) -> None:
    """Point a tag at an image of the same repository, in one atomic write."""
    Repository(Reference.parse(source), workspace.reporter, push=True).tag_as(
        Reference.parse(tag).version
    )


@contextmanager
def sharing_summary(job: Job, builder: Builder) -> Iterator[None]:
    """Publish the summary that the lock pins, after the image, which does not wait for it.

    Only where the image must bring its layers from another registry is the summary made first, as
    they are then uploaded on the way.
    """
    pinned = (job.indexed or {}).get("summary")

    @functools.cache
    def is_due() -> bool:
        with _only_warning(job):
            if pinned and not job.summaries.is_published(pinned):
                return _has(job, builder, pinned)
        return False

    with suppress(Failure):  # which the push will meet too
        layers = job.base.remote.layers if job.base.remote and pinned else []
        if job.relay_to and layers and not job.relay_to.has_blob(layers[0]):
            is_due()
    yield
    if pinned and is_due():
        with _only_warning(job):
            job.summaries.publish(pinned, job.base.digest)


def _has(job: Job, builder: Builder, pinned: Pinned) -> bool:
    """Make the summary if the cache lacks it, unless only an engine would have had the layers."""
    if job.summaries.is_cached(pinned):
        return True
    if builder.name != "embedded" or not job.base.remote:
        return False
    if builder.base_files.summarised(pinned["files"], job.cache) != pinned:
        raise Failure(
            "the lock names a different summary; delete this base's `index` in the lock, and "
            "run `lock` again"
        )
    return True


@contextmanager
def _only_warning(job: Job) -> Iterator[None]:
    try:
        yield
    except Failure as error:
        job.reporter.warn(
            f"could not publish the summary of the base {job.plan.base}, so later builds may be "
            f"slower: {error}"
        )


def check_output(output: Path | str | None) -> None:
    """Refuse an archive's path before the long work that would end there."""
    if output and Path(output).is_dir():
        raise BadInput(f"--output takes a file name, but {output} is a folder")
