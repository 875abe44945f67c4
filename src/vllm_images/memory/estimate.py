"""Put one rank's budget, weights and cache together."""

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from vllm_images.accelerators import CPU, CUDA, CUDA_ALIKE, UNKNOWN, Chip
from vllm_images.catalog.accelerator import accelerator, chip_of, memory_of
from vllm_images.catalog.flag_view import Flags, whole_number
from vllm_images.catalog.recipes import Recipe
from vllm_images.memory.kv_cache import CacheShape, cache_shape
from vllm_images.memory.layout import CannotTell, Layout, flattened, outer_keys
from vllm_images.memory.weights import Weights, rank_weights
from vllm_images.models.facts import ModelFacts, Served
from vllm_images.runtime.patching.tree import Tree, to_text
from vllm_images.verifier.dry.request import DRAFT, stages

GIB = 1 << 30
SHARE, LENGTH, FIXED = "gpu-memory-utilization", "max-model-len", "kv-cache-memory-bytes"
SEQUENCES = "max-num-seqs"
_USUAL_SHARE = 0.9  # which no release's default is below
_LAST_TENSOR_BYTES = 8 * GIB  # offloading stops only after the tensor that passes its limit
_STEP = 1024  # tokens, to which a length is rounded down
_MOVES_WEIGHTS = re.compile(
    r"(?!kv-).*offload.*|engram.*|quantization-config|mm-encoder-only|config"
)
_EXPANDS = "VLLM_MXFP8_EMULATION_DEQUANT_AT_LOAD"


@dataclass(frozen=True)
class Memory:
    """These are one rank's bytes and tokens, with None for what is not known."""

    budget: int | None = None
    weights: int | None = None
    kv_per_token: int | None = None
    kv_tokens: int | None = None
    length: int | None = None  # of the longest request

    def as_json(self) -> dict[str, int | None]:
        return {
            key: getattr(self, key) for key in ("budget", "weights", "kv_per_token", "kv_tokens")
        }

    def line(self, bound: str = "at most ") -> str:
        parts = [f"weights {gib(self.weights)}"] if self.weights is not None else []
        parts += [f"budget {gib(self.budget)}"] if self.budget else []
        parts += (
            [f"KV cache {self.kv_per_token / 1024:,.1f} KiB per token"] if self.kv_per_token else []
        )
        if self.kv_tokens is not None:
            full = f" ({self.kv_tokens / self.length:.1f} x {self.length:,})" if self.length else ""
            parts.append(f"room for {bound}{self.kv_tokens:,} tokens{full}")
        return ", ".join(parts)


@dataclass(frozen=True)
class Estimate:
    budget: int | None
    weights: Weights | None
    cache: CacheShape | None
    length: int | None
    fixed_cache: int | None  # bytes, where the recipe sets them
    overhead: int  # about the most that activations, graphs and buffers are reported to take
    doubts: list[str] = field(default_factory=list)  # why the weights may be less than they seem
    lacks: list[str] = field(default_factory=list)  # why a figure is missing
    movable: int = 0  # the most bytes of weights that those doubts may take away
    sequences: int = 0  # for each of which this vLLM needs a block of recurrent state, to start

    @property
    def memory(self) -> Memory:
        weights, per_token = (
            self.weights and self.weights.likely,
            self.cache and self.cache.per_token,
        )
        return Memory(self.budget, weights, per_token, self.tokens_in(self.room), self.length)

    @property
    def room(self) -> int | None:
        """Return the most that the cache can get."""
        if self.fixed_cache or not (self.budget and self.weights):
            return self.fixed_cache
        return max(self.budget - self.weights.likely, 0)

    def tokens_in(self, size: int | None) -> int | None:
        """Count as vLLM does, in requests of the full length."""
        if size is None or self.cache is None:
            return None
        if not self.length:
            return size // self.cache.per_token
        return size * self.length // self.cache.of_request(self.length)

    def shortfall(self, is_bound: bool = False) -> int:
        """Return by how much it misses. A bound counts only what is certain."""
        cache, length = self.cache, self.length or 0
        request = cache.of_request(length) if cache else 0
        if cache and is_bound:  # as far as the size of a token holds
            request = int(cache.per_token * length * 0.98)
        weights = self.weights and (self.weights.least if is_bound else self.weights.likely)
        taken = (weights or 0) + (self.fixed_cache or request) + (0 if is_bound else self.overhead)
        over = taken - self.budget if self.budget else 0
        return max(over, request - self.fixed_cache) if self.fixed_cache else over

    def safe_length(self) -> int | None:
        """Return the longest request that fits beside the overhead, if any does."""
        if not self.cache:
            return None
        others = self.cache.per_window_token * self.cache.window + self.cache.state
        length = (self._spare - others) // self.cache.per_token // _STEP * _STEP
        return length if length > 0 and replace(self, length=length).shortfall() <= 0 else None

    def safe_sequences(self) -> int | None:
        """Return how many blocks of recurrent state fit, if that is fewer than vLLM needs."""
        if not (self.cache and self.cache.state_block):
            return None
        blocks = self._spare // self.cache.state_block
        return blocks if 0 < blocks < self.sequences else None

    @property
    def _spare(self) -> int:
        return self.fixed_cache or (self.room or 0) - self.overhead

    def line(self) -> str:
        return "; ".join(filter(None, [self.memory.line(), *self.lacks, *self.doubts]))


def gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB"


def logged(log: str) -> Memory | None:
    """Return what a server says that it got. Of several ranks, the fullest counts."""

    def numbers(pattern: str) -> list[float]:
        return [float(each.replace(",", "")) for each in re.findall(pattern, log)]

    weights = numbers(r"Model loading took (\d+\.?\d*) ?Gi?B")
    tokens, length = (
        numbers(r"KV cache size: (\d[\d,]*) tokens"),
        numbers(r"concurrency for (\d[\d,]*) tok"),
    )
    if not (weights or tokens):
        return None
    return Memory(
        weights=int(max(weights) * GIB) if weights else None,
        kv_tokens=int(tokens[-1]) if tokens else None,
        length=int(length[-1]) if length else None,
    )


def estimate(
    recipe: Recipe, served: Served, tree: Tree | None, changed: Mapping[str, Any] | None = None
) -> Estimate | None:
    """Return None with no config.json. The tree's vLLM gives the default share of the memory."""
    if not recipe.server or served.model.config is None or served.model.is_stated:
        return None
    base, flags = recipe.values.base, Flags({**recipe.flags, **(changed or {})})
    kind, chip = accelerator(recipe, base), chip_of(recipe, base)
    whole = _overridden(served.model.config, flags.get("hf-overrides"))
    capability = chip.capability[0] if chip and kind == CUDA else 0
    uses_aiter = recipe.values.env.get("VLLM_ROCM_USE_AITER", "").lower() in ("1", "true")
    model = Layout(
        flattened(whole), flags, kind.kind, capability, uses_aiter, outer_keys=outer_keys(whole)
    )
    model = _on_amd(model, chip and chip.architecture, recipe.values.env, tree)
    fixed = flags.number(FIXED)
    space = whole_number(recipe.values.env.get("VLLM_CPU_KVCACHE_SPACE"))
    if space and kind in (CPU, UNKNOWN):  # a base's name may not tell
        fixed = fixed or space * GIB
    share = 1.0 if fixed else memory_share(flags, tree, kind.is_cuda_alike)
    total, lacks = memory_of(recipe, base), list[str]()
    weights = cache = None
    try:
        weights = _weights(model, served)
    except CannotTell as cause:
        lacks.append(f"cannot size the weights: {cause}")
    try:
        cache = _cache(model, served, recipe.values.env)
    except CannotTell as cause:
        lacks.append(f"cannot size the KV cache: {cause}")
    is_split = any(model.split(each) > 1 for each in ("tensor", "pipeline", "data"))
    overhead = ((10, 19) if chip and chip.shares_memory else (5, 8))[is_split] * GIB
    budget = int(total * share) if total else None
    doubts, movable = [], 0
    for doubt, share_kept, taken in _weight_doubts(model, served.model):
        doubts.append(f"{doubt} may leave fewer weights on the accelerator")
        if weights:
            movable += int(weights.likely * (1 - share_kept)) + taken
            weights = weights._replace(least=max(int(weights.least * share_kept) - taken, 0))
    sequences = _graph_sequences(flags, chip, tree) if cache and cache.state_block else 0
    return Estimate(
        budget, weights, cache, model.length, fixed, overhead, doubts, lacks, movable, sequences
    )


def _has(tree: Tree | None, path: str, text: str) -> bool:
    """Tell whether vLLM's source has a text. With no tree, it is a recent release."""
    return not tree or text.encode() in (tree.read(f"vllm/{path}") or b"")


def _graph_sequences(flags: Flags, chip: Chip | None, tree: Tree | None) -> int:
    """Return the batch for which vLLM captures whole graphs, if it insists on state for each."""
    mode = re.search(r"cudagraph_mode\W+(\w+)", str(flags.get("compilation-config")))
    if flags.get("enforce-eager") is True or (mode and "FULL" not in mode[1].upper()):
        return 0
    if not (chip and chip.kind in CUDA_ALIKE):
        return 0
    if not _has(tree, "config/compilation.py", "exceeds available Mamba cache"):
        return 0
    is_small = chip.shares_memory and _has(tree, "engine/arg_utils.py", "is_gb10")
    return flags.number(SEQUENCES) or (256 if is_small or chip.gib < 70 else 1024)


def _weight_doubts(model: Layout, facts: ModelFacts) -> Iterator[tuple[str, float, int]]:
    """Yield each with its bound: the share of the weights that stays, and the bytes that go."""
    flags = model.flags
    moving = [name for name in flags if _MOVES_WEIGHTS.fullmatch(name) and flags[name]]
    if moving == ["cpu-offload-gb"] and isinstance(size := flags[moving[0]], int | float):
        yield "--cpu-offload-gb", 1, int(min(size, 1 << 20) * GIB) + _LAST_TENSOR_BYTES
    else:
        yield from ((f"--{name}", 0, 0) for name in moving)
    is_stored = model.quantization or facts.is_quantised_apart or model.accelerator == "npu"
    if flags.get("quantization") and not is_stored:  # to no fewer than four bits
        yield "--quantization", 0.5 / model.item_bytes, 0
    # Such tables and models are up to two thirds of a checkpoint, and may be left on the host.
    if key := next((key for key in model.config if re.match("engram|talker|ple_", key)), None):
        yield f"its {key}", 0.25, 0
    if "layers" in str(flags.get("hf-overrides")):
        yield "--hf-overrides", 0, 0


def _on_amd(
    model: Layout, architecture: str | None, env: Mapping[str, str], tree: Tree | None
) -> Layout:
    """Add the formats that vLLM chooses for such a chip."""
    has = functools.partial(_has, tree)
    if architecture == "gfx950" and model.uses_aiter and model.config.get("compress_ratios"):
        return replace(
            model, has_fp4_indexer=has("platforms/rocm.py", 'indexer_kv_dtype = "mxfp4"')
        )
    kinds = [str(model.quantization.get(key)).lower() for key in ("quant_method", "quant_algo")]
    is_on = env.get(_EXPANDS, "1").lower() in ("1", "true")
    if architecture == "gfx942" and "mxfp8" in kinds and is_on and has("envs.py", _EXPANDS):
        has_kernel = has("model_executor/layers/fused_moe/oracle/mxfp8.py", "AITER_TRITON_MXFP8")
        return replace(
            model, expands_layers=True, expands_experts=not (model.uses_aiter and has_kernel)
        )
    return model


def _overridden(config: Mapping[str, Any], overrides: object) -> dict[str, Any]:
    changed = dict(config)
    for key, value in overrides.items() if isinstance(overrides, dict) else ():
        is_inner = key.endswith("_config") and isinstance(config.get(key), dict)
        changed[key] = _overridden(config[key], value) if is_inner else value
    return changed


def memory_share(flags: Mapping[str, Any], tree: Tree | None, on_gpu: bool) -> float:
    with suppress(ValueError):
        if 0 < (given := float(str(flags.get(SHARE)))) <= 1:
            return given
    source = to_text(tree.read("vllm/config/cache.py") or b"") if tree else ""
    grows = re.search(r"if self\.enable_extensible_kv_cache:\s+return 1\.0", source)
    if grows and on_gpu and flags.get("enable-extensible-kv-cache") is not False:
        return 1.0
    default = re.search(r"(?im)^ +\w*gpu_memory_utilization: .*?\b(0\.[0-9]+)", source)
    return float(default[1]) if default else 1.0 if tree else _USUAL_SHARE


def _draft(model: Layout, served: Served) -> Layout | None:
    """Return the layout of a draft that has a checkpoint of its own."""
    settings = model.flags.speculation
    if served.draft is None:
        if DRAFT in stages(model.flags) and not _uses_mtp(model):
            raise CannotTell("the draft model is unknown")
        return None
    if served.draft.config is None:
        raise CannotTell("the draft model's config.json is not available")
    kept = {name: model.flags[name] for name in ("dtype", "kv-cache-dtype") if name in model.flags}
    kept |= {"kv-cache-dtype": settings["kv_cache_dtype"]} if "kv_cache_dtype" in settings else {}
    size = settings.get("draft_tensor_parallel_size") or model.split("tensor")
    return replace(
        model,
        config=flattened(served.draft.config),
        outer_keys=frozenset(),
        flags=Flags(kept | {"tensor-parallel-size": size}),
    )


def _uses_mtp(model: Layout) -> bool:
    """Tell whether the draft is layers of the model's own checkpoint."""
    settings = model.flags.speculation
    has_own = "model" not in settings and f"{settings.get('method')}_block_size" in model.config
    return has_own or "mtp" in str(settings.get("method"))


def _weights(model: Layout, served: Served) -> Weights:
    if served.model.files.weight_bytes is None:
        raise CannotTell("the checkpoint's files could not be listed")
    own = rank_weights(model, served.model.files, _uses_mtp(model))
    draft = served.draft.files.weight_bytes if served.draft else None
    if served.draft and draft is None:
        raise CannotTell("the draft's files could not be listed")
    # A draft may share the model's tables, so it adds nothing to the bound.
    return own._replace(likely=own.likely + (draft or 0) // model.split("tensor"))


def _cache(model: Layout, served: Served, env: Mapping[str, str]) -> CacheShape:
    if env.get("VLLM_MLA_DISABLE", "0") != "0" or "num-gpu-blocks-override" in model.flags:
        raise CannotTell("the recipe changes how it is stored")
    if served.model.is_quantised_apart and "kv-cache-dtype" not in model.flags:
        raise CannotTell("a separate quantisation file may set its data type")
    draft = _draft(model, served)
    is_own = _uses_mtp(model) and not draft
    shape = cache_shape(model, (model.size("num_nextn_predict_layers") or 1) * is_own)
    if draft:
        if _uses_mtp(model):
            raise CannotTell("its draft has MTP layers of its own")
        shape = shape._replace(per_token=shape.per_token + cache_shape(draft).per_token)
    return shape
