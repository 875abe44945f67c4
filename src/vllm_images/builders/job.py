"""What either builder is asked for, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_images.cache import Cache
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan.model import Plan
from vllm_images.progress import Report, say
from vllm_images.runtime.patching.model import Record, Verdict
from vllm_images.sources import Source

# Checks a source (the built image, if the flag is set) and raises if a serve setting is wrong.
Gate = Callable[[Source, bool], Sequence[Verdict]]


@dataclass(frozen=True)
class Built:
    tags: list[str]
    base_digest: str
    digest: str  # of the manifest, or the engine's id for an image that was not pushed
    record: Record | None = None  # None if it was published already, and so not built


@dataclass(frozen=True)
class Job:
    plan: Plan
    root: Path
    cache: Cache
    report: Report
    gate: Gate
    repository: str
    tag: str | None = None
    push: bool = False
    move: bool = True
    output: Path | None = None
    network: str | None = None

    def tags(self, base_digest: str) -> list[str]:
        """In the order to write them: the moving tag is last."""
        if self.tag:
            return [self.tag]
        return self.plan.tags(self.repository, base_digest)[: 2 if self.move else 1]

    def published(self, base_digest: str) -> str | None:
        """The immutable tag's digest, if this job pushes and it is there already."""
        if not self.push or self.tag:
            return None
        immutable = self.tags(base_digest)[0]
        image = Repository(Reference.parse(immutable), push=True).find_image(self.plan.platform)
        if image:
            say(f"{immutable} is published already; nothing to upload")
        return image.digest if image else None

    def finish_push(self, base_digest: str) -> None:
        immutable, *moving = self.tags(base_digest)
        for tag in moving:
            move_tag(Reference.parse(immutable), Reference.parse(tag))


def move_tag(source: Reference, tag: Reference) -> None:
    """Point a tag at an image of the same repository, in one atomic write."""
    repository = Repository(source, push=True)
    repository.put_manifest(repository.image(None), tag.version)
