"""Tell whether a recipe fits in its chip's memory, and if not, what would."""

from collections.abc import Iterator, Mapping
from typing import Any

from vllm_images.catalog.accelerator import chip_of
from vllm_images.catalog.recipes import Recipe
from vllm_images.check.problems import ERROR, MEMORY, MODEL_KEY, UNCHECKED, WARNING, Problem
from vllm_images.memory.estimate import (
    LENGTH,
    SEQUENCES,
    SHARE,
    Estimate,
    estimate,
    gib,
    memory_share,
)
from vllm_images.models.facts import Served
from vllm_images.runtime.patching.tree import Tree

_SAFE_BESIDE_THE_HOST = 0.9  # starts above it are reported to fail or to freeze a Spark


def memory_problems(
    recipe: Recipe, found: Estimate | None, served: Mapping[str, Served], tree: Tree
) -> Iterator[Problem]:
    chip, flags = chip_of(recipe, recipe.values.base), recipe.flags
    share = memory_share(flags, tree, on_gpu=True) if chip and chip.shares_memory else 0
    # With no flag, a share of 1 is a cache that grows into what is free.
    if chip and share > _SAFE_BESIDE_THE_HOST and (share < 1 or flags.get(SHARE) == 1):
        said = flags.get(SHARE, f"this vLLM's default of {share}")
        left = (
            f"{said} leaves the host only {gib(chip.memory * (1 - share))} of the memory that it "
            "shares with the GPU"
        )
        yield Problem(
            WARNING,
            f"--{SHARE}",
            f"{left}, and vLLM does not start if the host uses more; 0.85 is usual",
            "memory",
        )
    if found is None or not (found.budget or found.fixed_cache):
        return
    is_sure = found.shortfall(is_bound=True) > 0
    if not is_sure and found.shortfall() <= 0:
        if blocks := found.safe_sequences():
            cause = (
                f"vLLM needs a block of recurrent state for each of {found.sequences:,} sequences "
                f"to start, and there may be room for only {blocks:,}"
            )
            yield Problem(
                WARNING, f"--{SEQUENCES}", f"{cause}; set `{SEQUENCES}: {blocks}`", "memory"
            )
        if found.lacks and found.budget:
            yield Problem(UNCHECKED, MEMORY, "; ".join(found.lacks), "memory", MODEL_KEY)
        return
    if found.doubts and not is_sure:
        yield Problem(
            UNCHECKED,
            MEMORY,
            f"the model may not fit: {_needs(found)}; {found.doubts[0]}",
            "memory",
            MODEL_KEY,
        )
        return
    ways = list(_what_would_fit(recipe, found, served, tree))
    advice = (
        f"; it would fit with {', or '.join(ways)}" if ways else "; a smaller checkpoint is needed"
    )
    if is_sure and not (recipe.inherits_chip and not recipe.values.run.memory):
        yield Problem(
            ERROR,
            MEMORY,
            f"the model does not fit: {_needs(found)}{advice}",
            "memory",
            MODEL_KEY,
        )
    else:
        more = f"activations and buffers may take {gib(found.overhead)} more"
        yield Problem(
            WARNING,
            MEMORY,
            f"the model may not fit: {_needs(found)}, and {more}{advice}",
            "memory",
            MODEL_KEY,
        )


def _needs(found: Estimate) -> str:
    parts = [f"{gib(found.weights.likely)} of weights"] if found.weights else []
    if found.cache and found.length:
        size = gib(found.cache.of_request(found.length))
        parts.append(f"{size} of KV cache for one request of {found.length:,} tokens")
    has = [f"a budget of {gib(found.budget)}"] if found.budget else []
    has += [f"a cache of {gib(found.fixed_cache)}"] if found.fixed_cache else []
    return f"each GPU needs {' and '.join(parts) or 'more'}, and has {' with '.join(has)}"


def _what_would_fit(
    recipe: Recipe, found: Estimate, served: Mapping[str, Served], tree: Tree
) -> Iterator[str]:
    def fits(variant: Recipe, changed: Mapping[str, Any] | None = None) -> bool:
        other = estimate(variant, served[variant.title], tree, changed)
        return bool(other and other.weights and other.budget and other.shortfall() <= 0)

    flags = recipe.flags
    if length := found.safe_length():
        yield f"`{LENGTH}: {length}`"
    if "kv-cache-dtype" not in flags and fits(recipe, {"kv-cache-dtype": "fp8"}):
        yield "`kv-cache-dtype: fp8`"
    size = flags.split("tensor")
    larger = (each for each in (2, 4, 8, 16, 32) if each > size)
    if size := next((e for e in larger if fits(recipe, {"tensor-parallel-size": e})), 0):
        yield f"`tensor-parallel-size: {size}`"
    yield from (f"the profile {name}" for name, each in recipe.profiles.items() if fits(each))
