"""Tell which kind of accelerator a recipe is written for."""

import re
from collections.abc import Sequence
from typing import Literal

from vllm_images.catalog.recipes import Recipe
from vllm_images.oci.reference import LAYOUT_PREFIX

Accelerator = Literal["cuda", "rocm", "npu", "cpu"]
_VENDORS: dict[str, Accelerator] = {"nvidia.com": "cuda", "amd.com": "rocm", "huawei.com": "npu"}
_DEVICES: dict[str, Accelerator] = {
    "/dev/kfd": "rocm",
    "/dev/davinci": "npu",
    "/dev/nvidia": "cuda",
}
_WORDS: dict[str, Accelerator] = {
    r"rocm[0-9]*": "rocm",
    r"ascend|npu": "npu",
    r"cpu": "cpu",
    r"cuda[0-9]*|cu[0-9]{3}|nvidia": "cuda",
}


def accelerator(recipe: Recipe, base: str) -> Accelerator | None:
    """Go by what the recipe asks of its host, else by the base's name. None means unknown."""
    run = recipe.values.run
    if run.resource and (kind := _VENDORS.get(run.resource.partition("/")[0])):
        return kind
    if run.gpus:
        return "cuda"
    if kind := of_devices(run.devices):
        return kind
    # Another vendor's resource rules out whatever the name suggests.
    return None if run.resource else named_by(base)


def of_devices(devices: Sequence[str]) -> Accelerator | None:
    found = (kind for start, kind in _DEVICES.items() for each in devices if each.startswith(start))
    return next(found, None)


def named_by(base: str) -> Accelerator | None:
    # A registry's host and the folders above a layout say nothing of the image.
    path = base.lower().partition("@")[0].split("/")
    name = "/".join(path[-1:] if base.startswith(LAYOUT_PREFIX) else path[1:] or path)
    words = re.split(r"[^a-z0-9]+", name)
    for pattern, kind in _WORDS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return kind
    return "cuda" if name.partition(":")[0].rpartition("/")[2] == "vllm-openai" else None
