"""Tell which accelerator a new recipe is for, and what it should say about it."""

import re
from collections.abc import Mapping
from typing import Any

from vllm_images.accelerators import (
    ACCELERATORS,
    CHIPS,
    CPU,
    CUDA,
    UNKNOWN,
    Accelerator,
    Chip,
)
from vllm_images.catalog.accelerator import (
    first_known,
    named_by,
    of_devices,
    telling_part,
)
from vllm_images.catalog.flag_view import Flags
from vllm_images.errors import BadInput

GPUS = {"gpus": True, "resource": CUDA.resource}  # the `run` keys that pass NVIDIA's
SPARK_CLUSTER = {
    "network": "host",
    "devices": ["/dev/infiniband"],
    "cap_add": ["IPC_LOCK"],
    "ulimits": {"memlock": "-1:-1"},
}


def guess(values: dict[str, Any], base: str | None) -> tuple[Accelerator, list[str]]:
    """Return the accelerator, by the devices, the base and then the settings, and any notes."""
    run, args = values.get("run", {}), values.get("serve", {}).get("args", {})
    words = [*values.get("env", {}), *run.get("host_env", [])]
    words += [f"{name}={value}" for name, value in args.items()]
    known = ACCELERATORS.values()
    signs = {each: word for each in known for word in words if re.fullmatch(each.settings, word)}
    by_gpus, vendor = (
        CUDA if run.get("gpus") else UNKNOWN,
        run.get("resource", "").partition("/")[0],
    )
    by_resource = (
        each for each in known if each.vendor == vendor and vendor and not run.get("gpus")
    )
    by_devices = of_devices(run.get("devices", []))
    found = first_known([by_devices, *by_resource, named_by(base or ""), by_gpus])
    if not found.kind and len(signs) == 1:
        ((found, word),) = signs.items()
        return found, [f"the recipe was set up for {found.kind}, because of {word}"]
    if others := [word for each, word in signs.items() if each != found]:
        mixed = "they belong to different accelerators"
        cause = f"the recipe is for {found.kind}" if found.kind else mixed
        return found, [f"check {' and '.join(others)}, as {cause}"]
    if found == CUDA and not (run or "extends" in values):
        return found, [
            "the recipe asks for NVIDIA GPUs, going by the base's name; for a CPU, replace its "
            "`run` with `{accelerators: 0}`"
        ]
    return found, []


def guess_chip(values: dict[str, Any], base: str, accelerator: Accelerator) -> str | None:
    """Return the one chip that the fragment, the base's name or a variable points to."""
    env = values.get("env", {})
    texts = [str(values.get("extends", "")), telling_part(base)]
    words = re.findall(r"[a-z0-9]+", " ".join(texts))
    words += [str(env[name]).lower() for name in env if re.search("ARCH|SOC_VERSION", name)]
    own = (each for each in CHIPS.values() if each.kind == accelerator.kind or "extends" in values)
    found = [each.name for each in own if any(re.fullmatch(each.signs, word) for word in words)]
    if not found and re.search(r"/vllm-ascend:v[\d.]+(rc\d+)?(-openeuler)?$", base):
        return "ascend-a2"  # the images for other chips have a suffix
    return found[0] if len(found) == 1 else None


def node_keys(chip: Chip, args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of `run` for these flags, beyond the chip's fragment."""
    nodes = (flags := Flags(args)).nodes(1)
    run = {"chip": chip.name, "accelerators": flags.ranks_per_node(nodes)}
    if run["accelerators"] is None:
        raise BadInput("a parallel size is not a whole number")
    if nodes == 1:
        return run
    return run | {"nodes": nodes} | (SPARK_CLUSTER if chip.name == "gb10" else {"network": "host"})


def host_keys(
    values: dict[str, Any], accelerator: Accelerator
) -> tuple[str | None, dict[str, Any]]:
    """Return the recipe's `extends` and `run`."""
    run, args = dict(values.get("run", {})), Flags(values.get("serve", {}).get("args", {}))
    if "extends" in values:  # that fragment has described the host
        return values["extends"], run
    fragment = accelerator.fragment or None
    if fragment:  # Docker's --gpus may mean AMD's too
        run = {key: value for key, value in run.items() if GPUS.get(key) != value}
    needed = args.ranks_per_node(args.nodes(1))
    if needed and accelerator != CPU and (needed > 1 or fragment):
        run = {"accelerators": needed} | run
    return fragment, (GPUS if accelerator == CUDA else {}) | run
