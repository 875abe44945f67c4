"""Write the labels that let an image be used without its project. `reading.py` reads them."""

import json
from collections.abc import Callable, Mapping

from vllm_images.catalog.accelerator import chip_of
from vllm_images.catalog.recipes import Recipe
from vllm_images.plan.install import PlannedInstall, described, source_folder

MODEL_LABEL = "vllm-images.model"
CHIP_LABEL = "vllm-images.chip"
RUN_LABEL = "vllm-images.run"
EVIDENCE_LABEL = "vllm-images.evidence"
MEMORY_LABEL = "vllm-images.memory"
PACKAGES_LABEL = "vllm-images.packages"
ABOUT_LABELS = (MODEL_LABEL, CHIP_LABEL, RUN_LABEL, EVIDENCE_LABEL, MEMORY_LABEL, PACKAGES_LABEL)
NO_PROFILE = ""  # as a key among the profiles' names
_MAX_BYTES = 30_000  # escaped, this still fits a Dockerfile line

Figures = Mapping[str, int | None]
FindMemory = Callable[[Recipe], Figures | None]


def about_labels(
    recipe: Recipe, base: str, install: PlannedInstall | None, memory: FindMemory
) -> dict[str, str]:
    """Every label is written, even if empty, or a base's own would show through."""
    variants = {each.profile or NO_PROFILE: each for each in recipe.variants}
    runs = {name: _run(each, base) for name, each in variants.items()}
    figures = {name: found for name, each in variants.items() if (found := memory(each))}
    chip, evidence = chip_of(recipe, base), recipe.values.evidence.model_dump(exclude_defaults=True)
    evidence |= {"hardware": recipe.values.hardware} if recipe.values.hardware else {}
    return {
        MODEL_LABEL: recipe.server.model if recipe.server else "",
        CHIP_LABEL: chip.name if chip else "",
        RUN_LABEL: _json({k: v for k, v in runs.items() if not k or v != runs[NO_PROFILE]}),
        EVIDENCE_LABEL: _json(evidence),
        MEMORY_LABEL: _json(figures),
        PACKAGES_LABEL: _json([*_packages(install), *_other_packages(recipe)]),
    }


def _run(recipe: Recipe, base: str) -> dict[str, object]:
    chip = chip_of(recipe, base)
    run = recipe.values.run.model_dump(exclude_defaults=True, exclude=None if chip else {"chip"})
    return run | {"inherits_chip": True} if chip and recipe.inherits_chip else run


def _packages(install: PlannedInstall | None) -> list[str]:
    if install and install.resolution:
        return [f"{each.name}=={each.version}" for each in install.resolution.packages]
    if not install:
        return []
    listed = described(install.values, install.local, {})["packages"]
    hashes = {typed: source_folder(files) for typed, files in install.sources.items()}
    return [f"{each} {hashes[each]}" if each in hashes else each for each in listed]


def _other_packages(recipe: Recipe) -> list[str]:
    removed = recipe.values.install.remove if recipe.values.install else []
    return [*(f"{each} removed" for each in removed), *(f"apt:{e}" for e in recipe.values.apt)]


def _json(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return text if len(text) <= _MAX_BYTES else ""
