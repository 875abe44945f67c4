"""Either builder follows this protocol. It neither finds a base nor publishes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from vllm_images.oci.image import Image
from vllm_images.runtime.patching.model import Record, Verdict
from vllm_images.sources.image import ImageFiles

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage
    from vllm_images.installing.installation import Installation

BuilderName = Literal["docker", "embedded"]


class Builder(Protocol):
    name: BuilderName
    judges_patches: bool  # it asks the base's own Python, which knows better than a reader of files

    @property
    def base_files(self) -> ImageFiles:
        """Read the base from the place where this builder takes it."""

    @property
    def installation(self) -> Installation | None:
        """Return the plan's `install`, unless it has none or leaves it to the base's installer."""

    def build(self, verdicts: Sequence[Verdict]) -> tuple[Image | LocalImage, Record | None]:
        """Return the new image, which has no tag yet, and its record."""
