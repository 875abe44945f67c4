"""Write the least that serves a model: its name, and the smallest parallel size that fits."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vllm_images.accelerators import CUDA, Chip
from vllm_images.catalog import flag_view
from vllm_images.errors import Failure
from vllm_images.memory.estimate import LENGTH, SEQUENCES, SHARE, Estimate, gib
from vllm_images.memory.layout import Layout, flattened

Flags = dict[str, Any]
_SIZE = "tensor-parallel-size"
_MOST_SPARKS = 4
_SHORTEST = 8192  # tokens; a model that has room for fewer is of little use
_LONGEST_IF_TIGHT = 32768
_LONGEST = 1 << 20  # vLLM keeps a buffer of this many tokens on the host for each sequence


def usual_flags(chip: Chip, size: int = 1) -> Flags:
    flags: Flags = {_SIZE: size} | (
        {"nnodes": size // chip.per_node} if size > chip.per_node else {}
    )
    return flags | {SHARE: 0.85} if chip.shares_memory else flags


def needed_env(chip: Chip, config: dict[str, Any]) -> dict[str, str]:
    """On ROCm, sparse attention has its indexer only in AITER."""
    is_sparse = flattened(config).get("index_topk")
    return {"VLLM_ROCM_USE_AITER": "1"} if is_sparse and chip.kind == "rocm" else {}


def fitting_flags(
    chip: Chip, config: dict[str, Any], estimate: Callable[[Flags], Estimate]
) -> tuple[Flags, str]:
    """Return the flags and how they were chosen."""
    model = Layout(flattened(config), flag_view.Flags({}), chip.kind)
    flags, said = _smallest(chip, model, estimate)
    if sequences := estimate(flags).safe_sequences():
        flags = flags | {SEQUENCES: sequences}
    if doubt := _format_doubt(chip, model):
        said = (
            f"going by the model's size alone, {said}. It is not known whether vLLM starts with "
            f"that, as {doubt}"
        )
    return flags, said


def _smallest(
    chip: Chip, model: Layout, estimate: Callable[[Flags], Estimate]
) -> tuple[Flags, str]:
    """A shorter context comes before another node."""
    heads, keys = model.size("num_attention_heads"), model.size("num_key_value_heads") or 1
    sizes = [n for n in _sizes(chip) if heads % n == 0 and (keys % n == 0 or n % keys == 0)]
    for size in sizes:
        found = estimate(flags := usual_flags(chip, size) | _needed_flags(model, size))
        if found.shortfall() <= 0 and found.lacks:
            return (
                flags,
                f"chose tensor-parallel-size {size}, the smallest at which the model may fit; "
                f"run `verify` to be sure: {found.line()}",
            )
        if found.shortfall() <= 0:
            return flags, (
                f"chose tensor-parallel-size {size}, the smallest at which the model fits: "
                f"{found.line()}"
            )
        is_last_here = size >= chip.per_node or size == sizes[-1]
        if is_last_here and (length := found.safe_length() or 0) >= _SHORTEST:
            return flags | {LENGTH: length}, (
                f"chose tensor-parallel-size {size}, and shortened max-model-len to the "
                f"{length:,} tokens that fit"
            )
    # The allowance is about the most that is reported, and published recipes start with less.
    bare = replace(found, overhead=0)
    if (length := bare.safe_length() or 0) >= _SHORTEST:
        length = min(length, found.length or length, _LONGEST_IF_TIGHT)
        said = (
            "the model may still not fit, as activations and buffers may take "
            f"{gib(found.overhead)} more"
        )
        return flags | {LENGTH: length}, (
            f"chose tensor-parallel-size {size}, the largest available, and {said}: {found.line()}"
        )
    weights = gib(found.weights.likely if found.weights else 0)
    raise Failure(
        f"the model does not fit on {sizes[-1]}x {chip.name}: each GPU would hold {weights} of "
        f"weights, and has {gib(found.budget or 0)}; use a quantised checkpoint"
    )


def _needed_flags(model: Layout, size: int) -> Flags:
    flags: Flags = {LENGTH: _LONGEST} if (model.length or 0) > _LONGEST else {}
    width = model.size("moe_intermediate_size") or model.size("intermediate_size")
    match model.quantization:
        case {"weight_block_size": [int(block), *_]} | {"group_size": int(block)} if block > 0:
            # A block of quantised weights cannot be split, so each rank gets whole experts.
            if model.size("num_experts") and size > 1 and width % (block * size):
                flags["enable-expert-parallel"] = True
    return flags


def _format_doubt(chip: Chip, model: Layout) -> str:
    described = model.config.get("quantization_config")
    if isinstance(described, dict) and not described.keys() & {"quant_method", "producer"}:
        return "the checkpoint does not name its quantisation method"
    if chip.kind != CUDA.kind and "NVFP4" in str(described):
        return "vLLM has only some of the kernels for NVFP4 outside NVIDIA's chips"
    return ""


def flags_by_total(chip: Chip, gigabytes: float) -> tuple[Flags, str]:
    """Go by the site's own figure for the model, where its files cannot be seen."""
    said = f"the recipes site's figure of {gigabytes:g} GB"
    for size in _sizes(chip):
        if gigabytes <= size * chip.gib:
            return usual_flags(
                chip, size
            ), f"chose tensor-parallel-size {size}, the smallest that holds {said}"
    raise Failure(
        f"going by {said}, the model does not fit on {size}x {chip.name}; use a quantised "
        "checkpoint"
    )


def _sizes(chip: Chip) -> list[int]:
    return [n for n in (1, 2, 4, 8, 16) if n <= max(chip.per_node, _MOST_SPARKS)]
