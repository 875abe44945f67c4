"""Read a model's dimensions from its config, and how it is split from its flags."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vllm_images.catalog.flag_view import Flags

_OTHER_NAMES = {
    "num_hidden_layers": ("n_layer", "num_layers"),
    "num_attention_heads": ("n_head",),
    "hidden_size": ("n_embd",),
    "head_dim": ("attention_head_dim",),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("n_routed_experts", "num_local_experts", "moe_num_experts"),
    "num_nextn_predict_layers": ("mtp_num_hidden_layers", "num_mtp_modules"),
}
_INNER = ("text_config", "llm_config", "transformer_layer_config")
_LARGEST = 1 << 31
_ITEM_BYTES = {"float32": 4, "float": 4, "bfloat16": 2, "float16": 2, "half": 2}


class CannotTell(Exception):
    """A figure cannot be worked out, for the reason given."""


@dataclass(frozen=True)
class Layout:
    config: Mapping[str, Any]  # flattened
    flags: Flags
    accelerator: str
    capability: int = 0  # the major number of an NVIDIA chip's
    uses_aiter: bool = False
    expands_layers: bool = False  # from MXFP8 to BF16 as it loads them, for want of kernels
    expands_experts: bool = False  # likewise
    has_fp4_indexer: bool = False  # by default, where attention is compressed
    outer_keys: frozenset[str] = frozenset()  # which are not the language model's

    def size(self, key: str) -> int:
        """Return one of the config's dimensions, or 0 if it has none."""
        found = (self.config.get(each) for each in (key, *_OTHER_NAMES.get(key, ())))
        sizes = map(_total, found) if key == "num_experts" else found
        return next((each for each in sizes if type(each) is int and 0 < each < _LARGEST), 0)

    def needed(self, key: str) -> int:
        if not (size := self.size(key)) or ("layers" in key and size > 9999):
            raise CannotTell(f"its config.json has no usable {key}")
        return size

    def split(self, kind: str) -> int:
        return self.flags.split(kind)

    @property
    def head_size(self) -> int:
        heads = self.needed("num_attention_heads")
        return self.size("head_dim") or max(self.needed("hidden_size") // heads, 1)

    @property
    def kv_heads(self) -> int:
        return self.size("num_key_value_heads") or self.needed("num_attention_heads")

    @property
    def own_kv_heads(self) -> int:
        """With fewer heads than ranks, each rank has a copy of one."""
        return max(self.kv_heads // self.split("tensor"), 1)

    @property
    def quantization(self) -> Mapping[str, Any]:
        found = self.config.get("quantization_config")
        found = found if isinstance(found, dict) else {}
        inner = found.get("quantization")  # as an earlier ModelOpt writes it
        return inner if isinstance(inner, dict) else found

    @property
    def stored_bytes(self) -> int | None:
        """Return the size of an unquantised number in the checkpoint."""
        return _ITEM_BYTES.get(str(self.config.get("dtype") or self.config.get("torch_dtype")))

    @property
    def item_bytes(self) -> int:
        """Unless told otherwise, vLLM halves a checkpoint of 32 bits."""
        return _ITEM_BYTES.get(str(self.flags.get("dtype")), 2)

    @property
    def length(self) -> int | None:
        """Return the longest request, or None if vLLM fits that to the cache or it is not known."""
        if "max-model-len" in self.flags:
            return self.flags.max_model_len
        others = ("max_seq_len", "seq_length", "model_max_length", "max_sequence_length")
        lengths = [self.size(each) for each in ("max_position_embeddings", *others)]
        rope = self.config.get("rope_scaling") or self.config.get("rope_parameters")
        match rope:
            case {"original_max_position_embeddings": int(first), "factor": int(by) | float(by)}:
                lengths += [int(first * by)] if "yarn" in str(rope) and math.isfinite(by) else []
        return min(filter(None, lengths), default=None)


def flattened(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Lay the language model's keys over those at the top."""
    for key in _INNER:
        if isinstance(inner := config.get(key), dict):
            config = {name: each for name, each in config.items() if name != key} | inner
    if isinstance(kinds := config.get("layers_block_type"), list):
        return {"num_hidden_layers": len(kinds), **config}
    return config


def outer_keys(config: Mapping[str, Any]) -> frozenset[str]:
    inner = [config[key] for key in _INNER if isinstance(config.get(key), dict)]
    return frozenset(config).difference(*inner) if inner else frozenset()


def _total(count: object) -> object:
    """A model may have a group of experts for each kind of input."""
    if isinstance(count, list) and all(type(each) is int for each in count):
        return sum(count)
    return count
