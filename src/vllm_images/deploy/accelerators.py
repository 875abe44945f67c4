"""Work out how many accelerators a service takes on each node."""

from collections.abc import Mapping
from typing import Any

from vllm_images.catalog.parallelism import needed_on_each_node
from vllm_images.catalog.recipes import Recipe


def count(
    recipe: Recipe, profile: str | None, flags: Mapping[str, Any], nodes: int, may_shrink: bool
) -> int | None:
    """Return `run.accelerators`, unless it was written for other parallel sizes than these."""
    chosen = recipe.with_profile(profile)
    run, needed = chosen.values.run, needed_on_each_node(flags, nodes)
    if run.accelerators is None:
        return needed if run.resource or run.gpus or run.devices else None
    if not run.accelerators or needed is None or not chosen.server:
        return run.accelerators
    is_profiles = profile and recipe.values.profiles[profile].run.accelerators is not None
    if needed == _needed_by(chosen if is_profiles else recipe):
        return run.accelerators
    return needed if may_shrink else max(needed, run.accelerators)


def _needed_by(recipe: Recipe) -> int | None:
    flags = recipe.server.flags if recipe.server else {}
    nodes = str(flags.get("nnodes", recipe.values.run.nodes))
    return needed_on_each_node(flags, int(nodes)) if nodes.isdecimal() else None
