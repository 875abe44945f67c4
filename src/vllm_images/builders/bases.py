"""Find a plan's base, and say what to do when it cannot be had."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vllm_images.cache import Cache
from vllm_images.errors import NotFound, Unreachable
from vllm_images.oci.image import Image
from vllm_images.oci.layout import open_layout
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan.model import Plan
from vllm_images.progress import Report
from vllm_images.sources.image import ImageFiles, layer_listings, open_files

_OTHER_BASE = (
    "Name another base with BASE=... (--base), or see the whole job on a stand-in base with "
    "`make demo` in a checkout of vllm-images."
)
_GONE = (
    "The lock pins a digest that is gone. `vllm-images lock --update` takes what the tag is now; "
    "`lock --mirror` keeps a copy that cannot vanish."
)


def open_image(
    name: str, platform: str | None, root: Path, cache: Cache, digest: str | None = None
) -> Image:
    """An image in a registry, or in a layout whose path is relative to `root`."""
    if name.startswith(LAYOUT_PREFIX):
        return open_layout(name, root, platform, digest)
    return Repository(Reference.parse(name), cache).image(platform)


def open_base_image(plan: Plan, root: Path, cache: Cache) -> Image:
    with advising(plan):
        return open_image(plan.source, plan.platform, root, cache, plan.base_digest)


def open_plan_base(plan: Plan, image: Image, cache: Cache, report: Report) -> ImageFiles:
    listings, index = layer_listings(image, cache, report), plan.pin.index if plan.pin else None
    with advising(plan):
        return open_files(plan.base, listings, image.settings, plan.packages, plan.env, index)


@contextmanager
def advising(plan: Plan) -> Iterator[None]:
    try:
        yield
    except (NotFound, Unreachable) as error:
        advice = _GONE if plan.pin and isinstance(error, NotFound) else _OTHER_BASE
        raise type(error)(f"cannot get the base {plan.base}: {error}\n{advice}") from None
