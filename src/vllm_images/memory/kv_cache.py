"""Work out what a token and a request take of one rank's KV cache."""

import re
from typing import NamedTuple

from vllm_images.memory.layout import CannotTell, Layout

# A key about attention that is not known marks a new kind of model, whose cache may be anything.
_OF_ATTENTION = re.compile(
    r"head|kv|attn|attention|layer|window|cache|sparse|index|compress|chunk|block|query|loop|_steps"
    r"|pattern|engram|encoder|latent|ssm|mamba|state"
)
_KNOWN = re.compile(
    r"num_(attention_heads|key_value_heads|hidden_layers|layers)|n_(head|layer)|(v_|qk_\w*)?head_dim"
    r"|kv_lora_rank|layer_types|layers_block_type|hybrid_(override|layer)_pattern|max_window_layers"
    r"|full_attention_interval|(use_)?sliding_window(_size)?|_?sliding_window_pattern|swa_\w+"
    r"|attention_chunk_size|index_(topk|n_heads|head_dim)|sparse_attention_config|use_cache"
    # These leave the cache as it is.
    r"|.*(bias|drop|eps|norm|softcap|scal|multiplier|gate|moe|mlp|mtp|nextn|rope|rotary|lm_head"
    r"|implementation|temperature|sparse_step|token_index|aux_hidden|target_layer|projection).*"
)
# Where layers are marked as recurrent, these only shape their state, which does not grow.
_OF_A_STATE = re.compile(r"(linear|mamba|ssm|use_mamba|conv)_\w+|chunk_size")
_FULL, _WINDOW, _NONE = "full", "window", "none"
_KINDS: dict[object, str] = {
    **dict.fromkeys(("full_attention", "attention", "*", 0), _FULL),
    **dict.fromkeys(("sliding_attention", "chunked_attention", 1), _WINDOW),
    **dict.fromkeys(("linear_attention", "mamba", "conv", "mlp", "moe", "M", "-", "E"), _NONE),
}
_PACKED_LATENT = 656  # bytes of a sparse model's latent in FP8 on CUDA, with its scales and rope
_USUAL_BATCH = 8192  # tokens


class CacheShape(NamedTuple):
    per_token: int  # in the layers whose cache grows with the context
    per_window_token: int  # in the others that have one
    window: int  # with the tokens of a step, which a window holds as well

    def of_request(self, length: int) -> int:
        return self.per_token * length + self.per_window_token * min(length, self.window)


def cache_shape(model: Layout, more_layers: int = 0) -> CacheShape:
    """Return it for the stage of a pipeline that has the most. `more_layers` are those of MTP."""
    kinds = _layer_kinds(model)
    new = [
        key
        for key, value in model.config.items()
        if value and _OF_ATTENTION.search(key) and not _KNOWN.fullmatch(key)
        if not (_NONE in kinds and _OF_A_STATE.fullmatch(key))
    ]
    if new:
        raise CannotTell(f"its {new[0]} may change its cache")
    full, windowed = kinds.count(_FULL) + more_layers, kinds.count(_WINDOW)
    if model.flags.get("disable-hybrid-kv-cache-manager") is True:
        full, windowed = full + windowed, 0
    if not full:
        raise CannotTell("none of its layers has a cache that grows")
    stages, shares = model.split("pipeline"), model.split("decode-context")
    layer, in_stage = _layer_bytes(model), -(-full // stages)
    per_token = in_stage * layer + _index_bytes(model) * in_stage // full
    window = model.size("sliding_window") or model.size("attention_chunk_size")
    window += model.flags.number("max-num-batched-tokens") or _USUAL_BATCH
    return CacheShape(per_token // shares, windowed // stages * layer // shares, window)


def _layer_kinds(model: Layout) -> list[str]:
    config, count = model.config, model.size("num_hidden_layers")
    keys = ("layer_types", "layers_block_type", "hybrid_override_pattern", "hybrid_layer_pattern")
    if marks := next((config[key] for key in keys if config.get(key)), None):
        if not isinstance(marks, list | str) or any(each not in list(_KINDS) for each in marks):
            raise CannotTell("it has layers of a new kind")
        return [_KINDS[each] for each in marks[: count or None]]
    count = model.needed("num_hidden_layers")
    for key, other in (("full_attention_interval", _NONE), ("sliding_window_pattern", _WINDOW)):
        if every := model.size(key):
            return [other if number % every else _FULL for number in range(1, count + 1)]
    has_window = model.size("sliding_window") and config.get("use_sliding_window") is not False
    if has_window or model.size("attention_chunk_size"):
        raise CannotTell("its config.json does not say which layers have a window")
    return [_FULL] * count


def _layer_bytes(model: Layout) -> int:
    item = _cache_item_bytes(model)
    if latent := model.size("kv_lora_rank"):  # every rank has all of it
        is_packed = item == 1 and model.size("index_topk") and model.accelerator == "cuda"
        if is_packed and model.flags.get("kv-cache-dtype") != "fp8_ds_mla":
            if not model.capability or "attention-backend" in model.flags:
                raise CannotTell("its back end decides how FP8 is packed")
            is_packed = model.capability != 10
        plain = (latent + model.size("qk_rope_head_dim")) * item
        return (_PACKED_LATENT if is_packed else plain) + _indexer_bytes(model)
    return (
        model.own_kv_heads
        * (model.head_size + (model.size("v_head_dim") or model.head_size))
        * item
    )


def _indexer_bytes(model: Layout) -> int:
    """DeepSeek's sparse attention keeps a key in FP8 for each token, with its scale."""
    if model.size("index_topk") and model.accelerator not in ("cuda", "rocm"):
        raise CannotTell("its indexer's cache depends on the platform")
    return model.needed("index_head_dim") + 4 if model.size("index_topk") else 0


def _index_bytes(model: Layout) -> int:
    """MiniMax's sparse layers each keep one unquantised key for a token."""
    match model.config.get("sparse_attention_config"):
        case None:
            return 0
        case {"sparse_index_dim": int(size), "sparse_attention_freq": list(marks)}:
            return sum(map(bool, marks)) * size * model.item_bytes
    raise CannotTell("its sparse attention is of a new kind")


def _cache_item_bytes(model: Layout) -> int:
    kind = str(model.flags.get("kv-cache-dtype", "auto"))
    if other := [
        each for each in model.flags if re.search("kv-cache-dtype-|indexer|sharing", each)
    ]:
        raise CannotTell(f"--{other[0]} changes the cache")
    if kind == "auto":
        scheme = model.quantization.get("kv_cache_scheme")
        scheme = scheme or model.quantization.get("kv_cache_quant_algo")

        if not scheme:
            return model.item_bytes
        kind = "fp8" if "8" in str(scheme) else str(scheme)
    if kind in ("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_ds_mla", "fp8_inc"):
        return 1
    if kind in ("bfloat16", "float16"):
        return 2
    raise CannotTell(f"the size of a cache of the type {kind} is not known")
