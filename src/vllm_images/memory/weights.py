"""Share a checkpoint's real size out among the ranks, by the dimensions in its config."""

import re
from dataclasses import replace
from typing import NamedTuple

from vllm_images.catalog.lock import CheckpointFiles
from vllm_images.memory.layout import Layout

_MXFP4_BYTES = 17 / 32  # of a number, with its share of a scale
_MXFP8_BYTES = 33 / 32
_PROJECTOR_BYTES = 2 << 30  # at most, between an encoder and the language model
_UNSEEN = 0.97  # of a checkpoint is surely loaded; it may hold tensors that vLLM skips or shrinks
_ENCODERS = re.compile(r"(vision|audio|visual|speech)\w*_config")
_WIDE = 3  # bytes a parameter, above which an unquantised checkpoint may be one of 32 bits


class Weights(NamedTuple):
    likely: int
    least: int  # the rank that has the most has no less


class _Part(NamedTuple):
    parameters: float
    share: float  # of them that one rank holds


def rank_weights(model: Layout, files: CheckpointFiles, loads_mtp: bool) -> Weights:
    stored, wide = files.weight_bytes or 0, files.f32_bytes
    tensor, stages, replicas = (model.split(each) for each in ("tensor", "pipeline", "data"))
    replicas *= model.split("prefill-context")
    hidden, layers = model.needed("hidden_size"), model.needed("num_hidden_layers")
    is_tied = model.config.get("tie_word_embeddings") is not False
    parameters = sum(each.parameters for each in _parts(model)) + _experts(model)
    each = stored / (parameters + model.size("vocab_size") * hidden * (1 if is_tied else 2))
    if wide is None and 3.8 < each < 4.2:  # the size shows them, whichever type the config names
        wide = stored
    if model.quantization:
        total = float(stored)
    elif wide is None:
        total = stored * model.item_bytes / (model.stored_bytes or model.item_bytes)
    else:
        total = (wide / 4 + (stored - wide) / 2) * model.item_bytes
    encoders, most_in_encoders = (min(size, total / 2) for size in _unused_encoders(model, total))
    total -= encoders
    table = min(model.size("vocab_size") * hidden * model.item_bytes, total / 2)
    body = total - table * (1 if is_tied else 2)
    mtp = (
        0 if loads_mtp or files.has_mtp_layers is False else model.size("num_nextn_predict_layers")
    )
    tables = table * (1 if is_tied or stages > 1 else 2) / tensor
    own = _own_body(model, body * layers / (layers + mtp), tensor * replicas)
    likely = tables + own * -(-layers // stages) / layers
    # MTP's layers may be stored unquantised, each with tables of its own. A tied one may be twice.
    unloaded = mtp * (4 * body / (layers + mtp) + 2 * table) + table * is_tied
    ranks = tensor * stages * (replicas if model.size("num_experts") else 1)
    least = max(total + encoders - most_in_encoders - unloaded, 0) * _UNSEEN / ranks
    is_narrow = model.stored_bytes == 4 or (model.stored_bytes and each < _WIDE)
    is_sure = model.quantization or wide is not None or is_narrow
    return Weights(int(likely), int(min(least if is_sure else least / 2, likely)))


def _unused_encoders(model: Layout, total: float) -> tuple[float, float]:
    """Return the likely bytes of the encoders that the flags turn off, and the most."""
    is_off = model.flags.get("language-model-only")
    if not (is_off or re.search(r"\b0\b", str(model.flags.get("limit-mm-per-prompt")))):
        return 0, 0
    likely = most = 0.0
    for key, config in model.config.items():
        if _ENCODERS.fullmatch(key) and isinstance(config, dict):
            size = replace(model, config=config).size
            width = size("vt_hidden_size") or size("hidden_size") or size("d_model")
            depth = size("vt_num_hidden_layers") or size("num_hidden_layers") or size("depth")
            own = 12 * width**2 * depth * model.item_bytes
            likely, most = likely + own, most + (3 * own + _PROJECTOR_BYTES if own else total / 4)
    return likely if is_off else 0, most


def _experts(model: Layout) -> int:
    """Return the parameters of all the routed experts."""
    each = 3 * model.size("hidden_size") * _expert_width(model)
    return each * model.size("num_experts") * _sparse_layers(model)


def _expert_width(model: Layout) -> int:
    return model.size("moe_intermediate_size") or model.size("intermediate_size")


def _parts(model: Layout) -> list[_Part]:
    """Return all else of the layers."""
    layers, sparse = model.size("num_hidden_layers"), _sparse_layers(model)
    dense = model.size("dense_intermediate_size") or model.size("intermediate_size")
    shared = model.size("shared_expert_intermediate_size")
    shared = shared or model.size("n_shared_experts") * _expert_width(model)
    widths = dense * (layers - sparse) + shared * sparse
    return [
        *(_Part(each.parameters * layers, each.share) for each in _attention(model)),
        _Part(3 * model.size("hidden_size") * widths, 1 / model.split("tensor")),
    ]


def _own_body(model: Layout, body: float, expert_ranks: int) -> float:
    """Return one rank's bytes of all the layers, were it to have them all."""
    hidden, width = model.size("hidden_size"), _expert_width(model)
    count, sparse = model.size("num_experts"), _sparse_layers(model)
    parts, experts = _parts(model), _experts(model)
    routers = min(hidden * count * sparse * model.item_bytes, body)  # each rank has them whole
    each = (body - routers) / (sum(part.parameters for part in parts) + experts)
    is_mxfp4 = model.quantization.get("quant_method") == "mxfp4"
    # Many checkpoints quantise only their experts.
    other = model.item_bytes if experts and _has_plain_attention(model) else each
    other = min(other, (body - routers) / sum(part.parameters for part in parts))
    of_experts = body - routers - other * sum(part.parameters for part in parts)
    is_whole = model.flags.get("enable-expert-parallel") is True
    own_width = width if is_whole else width / expert_ranks
    if is_mxfp4 and experts:  # its kernels pad both sides
        step = 256 if model.accelerator == "rocm" else 128
        padding = _rounded(hidden, 256) / hidden * _rounded(own_width, step) / own_width
        of_experts = min(of_experts, experts * _MXFP4_BYTES) * padding
    elif experts and not model.quantization and (model.uses_aiter or model.capability == 10):
        step = 128 if model.uses_aiter and own_width > 192 else 64
        of_experts *= _rounded(own_width, step) / own_width
    other = model.item_bytes if model.expands_layers else other
    of_experts *= model.item_bytes / _MXFP8_BYTES if model.expands_experts else 1
    return routers + of_experts / expert_ranks + other * sum(e.parameters * e.share for e in parts)


def _attention(model: Layout) -> list[_Part]:
    hidden, heads = model.size("hidden_size"), model.needed("num_attention_heads")
    split = 1 / model.split("tensor")
    if latent := model.size("kv_lora_rank"):
        rope, plain = model.size("qk_rope_head_dim"), model.size("qk_nope_head_dim")
        value, query = model.size("v_head_dim"), model.size("q_lora_rank")
        indexer = model.size("index_head_dim") * (model.size("index_n_heads") * query + hidden)
        by_head = (query or hidden) * (plain + rope) + latent * (plain + value) + value * hidden
        return [_Part(hidden * (query + latent + rope) + indexer, 1), _Part(heads * by_head, split)]
    of_a_head = 2 * hidden * model.head_size
    keys = _Part(of_a_head * model.kv_heads, model.own_kv_heads / model.kv_heads)
    return [_Part(of_a_head * heads, split), keys]


def _sparse_layers(model: Layout) -> int:
    marks, layers = model.config.get("moe_layer_freq"), model.size("num_hidden_layers")
    count = sum(map(bool, marks)) if isinstance(marks, list) else layers
    return max(min(count, layers) - model.size("first_k_dense_replace"), 0) * bool(
        model.size("num_experts")
    )


def _has_plain_attention(model: Layout) -> bool:
    skipped = ("ignore", "exclude", "exclude_modules", "ignored_layers", "modules_to_not_convert")
    return any("self_attn" in str(model.quantization.get(key)) for key in skipped)


def _rounded(size: float, step: int) -> float:
    return -(-size // step) * step
