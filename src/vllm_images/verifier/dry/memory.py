"""Read one rank's memory figures off vLLM's own model and cache layers."""

from collections.abc import Iterable, Mapping
from typing import Any


def budget(cache_config: Any, total: int | None) -> int | None:
    share = getattr(cache_config, "resolved_gpu_memory_utilization", None)
    share = share or cache_config.gpu_memory_utilization
    return total and int(total * (1 if cache_config.kv_cache_memory_bytes else share))


def weights(models: Iterable[Any]) -> int:
    """A draft may share the model's tables, which then count once."""
    tensors = {id(each): each for model in models for each in model.parameters()}
    return sum(each.numel() * each.element_size() for each in tensors.values())


def per_token(layers: Mapping[str, Any]) -> int | None:
    """Later releases keep a layer's window beside its spec, and earlier ones in it."""
    total = 0
    for layer in layers.values():
        spec = getattr(layer, "spec", layer)
        holders = (spec, getattr(getattr(layer, "manager_config", None), "params", None))
        limits = (
            getattr(e, key, None)
            for e in holders
            for key in ("sliding_window", "attention_chunk_size")
        )
        if "Mamba" not in type(spec).__name__ and not any(limits):
            page = getattr(spec, "unpadded_page_size_bytes", None)
            page = page or getattr(spec, "real_page_size_bytes", spec.page_size_bytes)
            total += page / spec.block_size
    return round(total) or None
