"""Find the models for which vLLM's own recipes have a command."""

from dataclasses import asdict, dataclass
from typing import Any

from vllm_images.accelerators import CHIPS
from vllm_images.catalog.recipe_schema import typed_chip
from vllm_images.errors import BadInput, NotFound
from vllm_images.importing.site import Entry, Page, Site
from vllm_images.importing.site_recipe import drafts, serving_values
from vllm_images.net.threads import in_parallel
from vllm_images.workspace import Workspace

_AT_ONCE = 16


@dataclass(frozen=True)
class Match:
    model: str
    chip: str
    precision: str | None
    accelerators: int  # on all its nodes
    nodes: int
    verified: bool  # by the site's word, on this chip
    draft: bool
    modes: list[str]  # of speculation, each of which becomes a profile

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def search(
    workspace: Workspace, word: str = "", *, chip: str | None = None, recipes: str | None = None
) -> list[Match]:
    """Return each command for a model whose name has these words, on one chip or on all of ours."""
    site = Site(recipes, workspace.cache, workspace.reporter)
    chips, faults = [typed_chip(chip)] if chip else list(CHIPS), list[BadInput]()
    entries = [
        each
        for each in site.entries
        if all(
            w in f"{each.hf_id} {each.title} {each.provider}".lower() for w in word.lower().split()
        )
    ]
    if word and not entries:
        near = site.near(word, 0.4)
        advice = f"; did you mean {' or '.join(near)}?" if near else ""
        raise NotFound(
            f"no model on the recipes site ({site.shown}) has {word} in its name{advice}"
        )

    def matches(entry: Entry) -> list[Match]:
        try:
            page = site.page(entry)
            return [found for each in chips if (found := _match(site, entry, page, each))]
        except BadInput as error:  # one model's page must not hide the others
            faults.append(BadInput(f"{entry.hf_id}: {error}"))
            return []

    found = [each for listed in in_parallel(matches, entries, _AT_ONCE) for each in listed]
    if faults and not found:
        raise faults[0]
    if faults:
        workspace.reporter.warn(
            f"{len(faults)} model(s) could not be read, and are not listed; {faults[0]}"
        )
    if not found:
        workspace.reporter.say(
            f"vLLM's recipes site has no such command. {_advice(site, entries, chips)}"
        )
    return sorted(found, key=lambda each: each.model.lower())


def _advice(site: Site, entries: list[Entry], chips: list[str]) -> str:
    causes = [site.page(each).refusal(chip) for each in entries for chip in chips]
    if causes and all(causes):
        return f"`init --model` writes no recipe either: {causes[0]}."
    return (
        "`init --model` still writes a plain recipe, unless the recipes site lists it as "
        "unsupported."
    )


def _match(site: Site, entry: Entry, page: Page, chip: str) -> Match | None:
    if (command := site.command(page, chip)) is None:
        return None
    values, modes = serving_values(command, chip), list(drafts(page, command, chip).modes)
    nodes = values["run"].get("nodes", 1)
    return Match(
        entry.hf_id,
        chip,
        page.variant(command.variant).precision,
        values["run"]["accelerators"] * nodes,
        nodes,
        page.status(chip) == "verified",
        bool(modes) or "speculative" in values["serve"],
        modes,
    )
