"""Tell which accelerator a recipe is written for."""

import re
from collections.abc import Iterable, Sequence

from vllm_images.accelerators import ACCELERATORS, CHIPS, CUDA, UNKNOWN, Accelerator, Chip
from vllm_images.catalog.recipe_schema import Run, memory_bytes
from vllm_images.catalog.recipes import Recipe
from vllm_images.oci.reference import LAYOUT_PREFIX


def accelerator(recipe: Recipe, base: str) -> Accelerator:
    """Go by the recipe's own chip, else by what it asks of its host, else by the base's name."""
    run = recipe.values.run
    if run.chip and not recipe.inherits_chip:
        return ACCELERATORS[CHIPS[run.chip].kind]
    # Another vendor's resource rules out whatever the name suggests.
    by_name = UNKNOWN if run.resource else named_by(base)
    return first_known([*_selling(run), CUDA if run.gpus else of_devices(run.devices), by_name])


def chip_of(recipe: Recipe, base: str) -> Chip | None:
    """An inherited chip does not count where the recipe has moved to another vendor."""
    chip = CHIPS.get(recipe.values.run.chip or "")
    return chip if chip and chip.kind == accelerator(recipe, base).kind else None


def foreign_setting(recipe: Recipe) -> tuple[str, str] | None:
    """Return the subject of a `run` key that is for another vendor than the chip, and why."""
    run = recipe.values.run
    if not run.chip or recipe.inherits_chip:
        return None
    own = CHIPS[run.chip].kind
    devices = [of_devices([each]) for each in run.devices]
    asked = {"gpus": [CUDA] if run.gpus else [], "resource": _selling(run), "devices": devices}
    for key, kinds in asked.items():
        for each in (each for each in kinds if each.kind not in ("", own)):
            cause = f"`run.{key}` asks for {each.kind} devices, but {run.chip} is a {own} chip"
            return f"run.{key}", f"{cause}; remove that setting, or change `run.chip`"
    return None


def _selling(run: Run) -> list[Accelerator]:
    vendor = (run.resource or "").partition("/")[0]
    return [each for each in ACCELERATORS.values() if vendor and each.vendor == vendor]


def memory_of(recipe: Recipe, base: str) -> int | None:
    stated, chip = recipe.values.run.memory, chip_of(recipe, base)
    return memory_bytes(stated) if stated else chip.memory if chip else None


def first_known(candidates: Iterable[Accelerator]) -> Accelerator:
    return next((each for each in candidates if each.kind), UNKNOWN)


def of_devices(devices: Sequence[str]) -> Accelerator:
    known = (each for each in ACCELERATORS.values() if each.device)
    return first_known(each for each in known for path in devices if path.startswith(each.device))


def telling_part(base: str) -> str:
    """Leave out a registry's host and the folders above a layout, which say nothing of an image."""
    path = base.lower().partition("@")[0].split("/")
    return "/".join(path[-1:] if base.startswith(LAYOUT_PREFIX) else path[1:] or path)


def named_by(base: str) -> Accelerator:
    name = telling_part(base)
    words = re.findall(r"[a-z0-9]+", name)
    for each in ACCELERATORS.values():
        if any(re.fullmatch(each.base_words, word) for word in words):
            return each
    return CUDA if name.partition(":")[0].rpartition("/")[2] == "vllm-openai" else UNKNOWN
