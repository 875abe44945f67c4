"""Show locked wheels beside a source that is no image, such as a release of vLLM."""

import dataclasses
from collections.abc import Sequence

from vllm_images.installing.applying import START_UP
from vllm_images.installing.fetching import Fetched
from vllm_images.sources import Combined, Source
from vllm_images.sources.wheel import Wheel, read_member


def with_wheels(source: Source, wheels: Sequence[Fetched]) -> Source:
    """Return the source unchanged where only an image could show what the wheels do to vLLM."""
    owners = {name: wheel for wheel in wheels for name in wheel.names}
    tree = Wheel(owners, lambda name: read_member(owners[name].file, owners[name].archive, name))
    is_moved = any(".data/purelib/" in name or ".data/platlib/" in name for name in owners)
    if tree.has_package("vllm") or is_moved or any(map(START_UP.search, owners)):
        return source
    plugins = sorted({*source.plugins, *tree.plugins()})
    combined = Combined([tree, source.tree])
    return dataclasses.replace(source, tree=combined, plugins=plugins, has_install=True)
