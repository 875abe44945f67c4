"""Read one rank's memory figures off vLLM's own model and cache layers."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any


def budget(cache_config: Any, total: int | None) -> int | None:
    share = getattr(cache_config, "resolved_gpu_memory_utilization", None)
    share = share or cache_config.gpu_memory_utilization
    return total and int(total * (1 if cache_config.kv_cache_memory_bytes else share))


def weights(models: Iterable[Any]) -> int:
    """A draft may share the model's tables, which then count once."""
    sizes = {
        id(each): each.numel() * (2 if _is_expanded(module, each) else each.element_size())
        for model in models
        for module in model.modules()
        for each in module.parameters(recurse=False)
    }
    return sum(sizes.values())


def _is_expanded(module: Any, tensor: Any) -> bool:
    """On a chip with no kernels for MXFP8, vLLM turns such weights into BF16 as it loads them."""
    method = getattr(module, "quant_method", None)
    if "float8_e4m3" not in str(tensor.dtype) or method is None:
        return False
    is_emulated = getattr(getattr(method, "mxfp8_backend", None), "name", "") == "EMULATION"
    is_emulated |= type(getattr(method, "kernel", None)).__name__ == "EmulationMxfp8LinearKernel"
    variables = import_module("vllm.envs")
    return is_emulated and getattr(variables, "VLLM_MXFP8_EMULATION_DEQUANT_AT_LOAD", False)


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
