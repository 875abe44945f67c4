"""Work out what a token and a request take of one rank's KV cache."""

import math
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
    r"|attn_type_list|linear_attn_config|attention_(head_dim|k_eq_v)|global_head_dim|indexer_types"
    r"|num_global_key_value_heads|index_(skip_)?topk_\w+|compress_ratios|use_bidirectional_attention"
    # These leave the cache as it is.
    r"|.*(bias|drop|eps|norm|softcap|scal|multiplier|gate|moe|mlp|mtp|nextn|rope|rotary|lm_head"
    r"|implementation|temperature|sparse_step|token_index|aux_hidden|target_layer|projection).*"
    r"|.*(per_layer_input|hash_layers|llm_compressor|attn_res_).*|(dspark_)?block_size|ignore_index"
)
# Where layers are marked as recurrent, these only shape their state, which does not grow.
_OF_A_STATE = re.compile(r"(linear|mamba|ssm|use_mamba|conv)_\w+|chunk_size")
_FULL, _WINDOW, _STATE, _NONE = "full", "window", "state", "none"
_KINDS: dict[object, str] = {
    **dict.fromkeys(("full_attention", "attention", "deepseek_sparse_attention", "*", 0), _FULL),
    **dict.fromkeys(("sliding_attention", "chunked_attention", 1), _WINDOW),
    **dict.fromkeys(("linear_attention", "mamba", "conv", "M"), _STATE),
    **dict.fromkeys(("mlp", "moe", "-", "E"), _NONE),
}
# A recurrent layer keeps a matrix for each head. These keys give the heads and its two sides.
_STATE_KEYS = (
    ("linear_num_value_heads", "linear_value_head_dim", "linear_key_head_dim"),
    ("mamba_num_heads", "mamba_head_dim", "ssm_state_size"),
    ("mamba_n_heads", "mamba_d_head", "mamba_d_state"),
)
_WITH_CONVOLUTION = 1.06  # about the most that its convolution's state and padding add
_PACKED_LATENT = 656  # bytes of a sparse model's latent in FP8 on CUDA, with its scales and rope
_PACKED_ENTRY = 584  # the same for a compressed layer, which keeps one entry for several tokens
# Their config's class has this default: every so many layers have no window.
_FULL_EVERY = {"gemma2": 2, "gemma3_text": 6, "llama4_text": 4}
_USUAL_BATCH = 8192  # tokens


class CacheShape(NamedTuple):
    per_token: int  # in the layers whose cache grows with the context
    per_window_token: int  # in the others that have one
    window: int  # with the tokens of a step, which a window holds as well
    state: int = 0  # of one request, in all the recurrent layers
    state_block: int = 0  # vLLM hands out that state in blocks of this size

    def of_request(self, length: int) -> int:
        in_windows = self.per_window_token * min(length, self.window)
        return self.per_token * length + in_windows + self.state


def cache_shape(model: Layout, more_layers: int = 0) -> CacheShape:
    """Return it for the stage of a pipeline that has the most. `more_layers` are those of MTP."""
    if _may_have_no_cache(model):
        raise CannotTell("a bidirectional model may have no KV cache")
    kinds = _layer_kinds(model)
    new = [
        key
        for key, value in model.config.items()
        if value and _OF_ATTENTION.search(key) and not _KNOWN.fullmatch(key)
        if not (_STATE in kinds and _OF_A_STATE.fullmatch(key)) and key not in model.outer_keys
    ]
    if new:
        raise CannotTell(f"the model's {new[0]} setting may change it")
    full, windowed = kinds.count(_FULL) + more_layers, kinds.count(_WINDOW)
    if model.flags.get("disable-hybrid-kv-cache-manager") is True:
        full, windowed = full + windowed, 0
    if not full:
        raise CannotTell("none of the model's layers has a cache that grows with each token")
    stages, shares = model.split("pipeline"), model.split("decode-context")
    window = model.size("sliding_window") or model.size("attention_chunk_size")
    window += model.flags.number("max-num-batched-tokens") or _USUAL_BATCH
    if model.config.get("compress_ratios"):
        return CacheShape(
            _compressed_bytes(model) // stages, full // stages * _PACKED_ENTRY, window
        )
    in_stage = -(-full // stages)
    indexes = _index_bytes(model) + _indexer_bytes(model, full - more_layers, more_layers)
    per_token = in_stage * _layer_bytes(model, _FULL) + indexes * in_stage // full
    in_windows = windowed // stages * _layer_bytes(model, _WINDOW)
    state, recurrent = _state_bytes(model) // stages, kinds.count(_STATE)
    fewer, more = sorted((full, recurrent))
    block = state * (more if more < 1.5 * fewer else fewer)  # as vLLM groups the layers
    return CacheShape(per_token // shares, in_windows // shares, window, state * recurrent, block)


def _state_bytes(model: Layout) -> int:
    """Return one request's state in one recurrent layer, or 0 if its shape is not known."""
    config, items = model.config, max(math.prod(map(model.size, keys)) for keys in _STATE_KEYS)
    kind = model.flags.get("mamba-ssm-cache-dtype", "auto")
    if kind == "auto":
        kind = config.get("mamba_ssm_dtype") or config.get("mamba_ssm_cache_dtype")
    match config.get("linear_attn_config"):
        case {"num_heads": int(heads), "head_dim": int(size)} if 0 < heads * size < 1 << 31:
            items, kind = heads * size * size, "float32"
    item = 4 if kind == "float32" else model.item_bytes
    return int(items * item * _WITH_CONVOLUTION) // model.split("tensor")


def _may_have_no_cache(model: Layout) -> bool:
    config, names = model.config, str(model.config.get("architectures"))
    pools = model.flags.get("runner") == "pooling" and "CausalLM" not in names
    is_said = config.get("use_bidirectional_attention") in (True, "all")
    return pools or is_said or config.get("is_causal") is False or "Bidirectional" in names


def _layer_kinds(model: Layout) -> list[str]:
    config, count = model.config, model.size("num_hidden_layers")
    keys = ("layer_types", "layers_block_type", "hybrid_override_pattern", "hybrid_layer_pattern")
    if marks := next((config[key] for key in keys if config.get(key)), None):
        if not isinstance(marks, list | str) or any(each not in list(_KINDS) for each in marks):
            raise CannotTell("the model has a kind of layer that vllm-images does not know")
        return [_KINDS[each] for each in marks[: count or None]]
    numbers = range(1, model.needed("num_hidden_layers") + 1)
    match config:
        case {"linear_attn_config": {"full_attn_layers": list(full)}}:
            return [_FULL if number in full else _STATE for number in numbers]
        case {"attn_type_list": [_, *_] as marks}:
            return [_FULL if each else _STATE for each in marks[:count]]
        case {"no_rope_layers": [_, *_] as marks, "attention_chunk_size": int()}:
            return [_WINDOW if each else _FULL for each in marks[:count]]
        case {"compress_ratios": [_, *_]}:
            return [_FULL] * count
    has_window = model.size("sliding_window") or model.size("attention_chunk_size")
    usual = _FULL_EVERY.get(str(config.get("model_type")), 0) if has_window else 0
    for every, other in (
        (model.size("full_attention_interval"), _STATE),
        (
            model.size("sliding_window_pattern") or model.size("no_rope_layer_interval") or usual,
            _WINDOW,
        ),
    ):
        if every and (has_window or other == _STATE):
            return [other if number % every else _FULL for number in numbers]
    if has_window and config.get("use_sliding_window") is not False:
        raise CannotTell("its config.json does not say which layers have a window")
    return [_FULL] * count


def _layer_bytes(model: Layout, kind: str) -> int:
    item = _cache_item_bytes(model)
    if latent := model.size("kv_lora_rank"):  # every rank has all of it
        is_packed = item == 1 and model.size("index_topk") and model.accelerator == "cuda"
        if is_packed and model.flags.get("kv-cache-dtype") != "fp8_ds_mla":
            if not model.capability or "attention-backend" in model.flags:
                raise CannotTell("its backend decides how FP8 is packed")
            is_packed = model.capability != 10
        plain = (latent + model.size("qk_rope_head_dim")) * item
        return _PACKED_LATENT if is_packed else plain
    if kind == _FULL and (size := model.size("global_head_dim")):
        own = model.config.get("attention_k_eq_v") and model.size("num_global_key_value_heads")
        return max((own or model.kv_heads) // model.split("tensor"), 1) * 2 * size * item
    return (
        model.own_kv_heads
        * (model.head_size + (model.size("v_head_dim") or model.head_size))
        * item
    )


def _indexer_bytes(model: Layout, layers: int, more_layers: int = 0) -> int:
    """DeepSeek's sparse attention keeps a key in FP8 for each token, with its scale.

    A layer that takes the choice of the one before it keeps none.
    """
    if not model.size("index_topk"):
        return 0
    if model.accelerator not in ("cuda", "rocm"):
        raise CannotTell("its indexer's cache depends on the platform")
    every, first = model.size("index_topk_freq") or 1, model.size("index_skip_topk_offset") or 2
    own = sum(max(number - first + 1, 0) % every == 0 for number in range(layers))
    if isinstance(pattern := model.config.get("index_topk_pattern"), str | list):
        own = layers - pattern[:layers].count("S")
    return (own + more_layers) * (model.needed("index_head_dim") + 4)


def _compressed_bytes(model: Layout) -> int:
    """Beside its window, a layer keeps an entry for every few tokens. At four, it has an index."""
    ratios = model.config["compress_ratios"]
    if not isinstance(ratios, list) or not all(each in (0, 1, 4, 128) for each in ratios):
        raise CannotTell("vllm-images does not know its kind of compressed attention")
    if _cache_item_bytes(model) != 1 or "attention-config" in model.flags:
        raise CannotTell("its backend decides how compressed entries are packed")
    ratios = ratios[: model.size("num_hidden_layers")]
    entries = sum(1 / each for each in ratios if each > 1)
    in_fp4 = ratios.count(4) * model.size("index_head_dim") * 17 // 32
    indexes = in_fp4 if model.has_fp4_indexer else _indexer_bytes(model, ratios.count(4))
    return int(entries * _PACKED_ENTRY) + indexes // 4


def _index_bytes(model: Layout) -> int:
    """MiniMax's sparse layers each keep one key for a token, whatever the cache's type."""
    is_fp8 = re.search(r"indexer_kv_dtype\W+fp8", str(model.flags.get("attention-config")))
    item = 1 if is_fp8 else model.item_bytes
    match model.config.get("sparse_attention_config"):
        case None:
            return 0
        case {"sparse_index_dim": int(size), "sparse_attention_freq": list(marks)}:
            return sum(map(bool, marks)) * size * item
    raise CannotTell("vllm-images does not know its kind of sparse attention")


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
