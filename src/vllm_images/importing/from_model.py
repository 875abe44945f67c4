"""Make a recipe's values from a model's name and a chip."""

from pathlib import Path
from typing import Any

from vllm_images.accelerators import ACCELERATORS, CHIPS, Chip
from vllm_images.catalog.flags import from_json
from vllm_images.catalog.recipes import Recipe, recipe_of
from vllm_images.errors import BadInput, NotFound, Where
from vllm_images.importing import plain_recipe
from vllm_images.importing.from_command import path_notes
from vllm_images.importing.hardware import node_keys
from vllm_images.importing.plain_recipe import Flags
from vllm_images.importing.site import Page, Site
from vllm_images.importing.site_recipe import site_values
from vllm_images.memory.estimate import Estimate, estimate
from vllm_images.models.configs import ModelConfigs

_MISSPELT = 0.85  # how near a name must be, where the hub cannot say whether it exists


def model_values(
    site: Site, model: str, chip_name: str, base: str | None, with_draft: bool
) -> tuple[dict[str, Any], list[str]]:
    """Return the recipe's keys and notes: from the site's command if it has one, else plain."""
    chip, entry = CHIPS[chip_name], site.entry(model)
    page = site.page(entry) if entry else None
    if entry and page and (command := site.command(page, chip.name)):
        values, notes = site_values(site, entry, command, chip.name, base, with_draft)
    else:
        lack = (
            f"vLLM's recipes site has no command for {model}{f' on {chip.name}' if entry else ''}"
        )
        if cause := page and page.refusal(chip.name):
            raise BadInput(f"{lack}: {cause}")
        values, sized = _plain(site, entry.hf_id if entry else model, page, chip, base)
        if with_draft:
            raise BadInput(f"{lack}, so there is no draft model to add; leave out --draft")
        plain = "The recipe has no parser, draft model or tuning, and nobody has run it"
        values["evidence"] = {"note": f"{plain}."}
        notes = [f"{lack}. {plain}", sized, *path_notes(values)]
    fragment = chip.fragment or ACCELERATORS[chip.kind].fragment
    count = values["run"]["accelerators"] * values["run"].get("nodes", 1)
    head = {"hardware": f"{count}x {chip.name.upper()}"} | (
        {"extends": fragment} if fragment else {}
    )
    return head | values, notes


def _plain(
    site: Site, model: str, page: Page | None, chip: Chip, base: str | None
) -> tuple[dict[str, Any], str]:
    def values(flags: Flags) -> dict[str, Any]:
        return {
            "base": base or ACCELERATORS[chip.kind].base + chip.tag_suffix,
            "env": env,
            "serve": {"model": model, "args": flags},
            "run": node_keys(chip, flags),
        }

    def recipe(flags: Flags) -> Recipe:
        return recipe_of("new", from_json(values(flags), Where(Path("init"), 0)), [])

    def estimated(flags: Flags) -> Estimate:
        found = estimate(recipe(flags), served, None)
        assert found
        return found

    env: dict[str, str] = {}
    served = ModelConfigs(Path.cwd(), {}, site.cache).served([recipe({})])["new"]
    facts, is_missing = served.model, served.model.lack == "missing" or "/" not in model
    near = site.near(model, 0.6 if is_missing else _MISSPELT)
    if not (page or facts.config or facts.lack == "gated") and (is_missing or near):
        advice = f"did you mean {' or '.join(near)}?" if near else "`vllm-images search` lists them"
        if not is_missing:
            advice += (
                " If the name is right, make the Hugging Face Hub reachable, or use --from-command"
            )
        raise NotFound(f"{model} is not on vLLM's recipes site, and {facts.cause}; {advice}")
    env = plain_recipe.needed_env(chip, facts.config or {})
    first = estimated({}) if facts.config else None
    if facts.config and first and first.weights:
        flags, how = plain_recipe.fitting_flags(chip, facts.config, estimated)
    elif page and (total := page.variant().vram_minimum_gb):
        flags, how = plain_recipe.flags_by_total(chip, total)
    else:
        cause = first.lacks[0] if first else facts.cause
        flags, how = (
            plain_recipe.usual_flags(chip),
            f"the model's size is not known ({cause}), so set tensor-parallel-size yourself",
        )
    return values(flags), how
