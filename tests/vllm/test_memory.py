"""The estimate of a rank's memory against real vLLM's model and cache.

recorded_memory.json has, for each set-up, the bytes of rank 0's weights and of a token, and the
tokens in 64 GiB. A harness that shares no code with ours took them from vLLM 0.36.0. A
checkpoint's size is that of the whole model as vLLM makes it on one rank.
"""

import json
from pathlib import Path

import pytest

from tests.vllm import chips
from vllm_images.catalog.lock import CheckpointFiles
from vllm_images.memory.estimate import GIB, estimate
from vllm_images.models.facts import ModelFacts, Served

pytestmark = pytest.mark.vllm
_FILE = json.loads(Path(__file__).with_name("recorded_memory.json").read_text())
_TEXT = {"torch_dtype": "bfloat16", "hidden_act": "silu", "rms_norm_eps": 1e-5}


def _model(name, kind, layers, hidden, width, heads, kv_heads, vocabulary, **more):
    sizes = {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": width}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads}
    sizes |= {"vocab_size": vocabulary, "max_position_embeddings": 32768}
    named = {"architectures": [f"{name}ForCausalLM"], "model_type": kind}
    return _TEXT | named | sizes | {"tie_word_embeddings": False} | more


def _deeper(name, layers, **more):
    return chips.CONFIGS[name] | {"num_hidden_layers": layers} | more


CONFIGS = _FILE["configs"] | {
    "ds32": _deeper("ds32", 61),
    "shared_indexers": _deeper("ds32", 22, index_topk_freq=4, index_skip_topk_offset=3),
    "m2": _deeper("m2", 62),
    "nemo": _deeper("nemo", 56, hybrid_override_pattern="M-M-M*-M-M-M*-" * 4),
    "moe_awq": _deeper("moe_awq", 48),
    "qwen_gptq": _deeper("qwen_gptq", 64),
    "llama_fp8": _deeper("llama_fp8", 80),
    "mixtral": _model("Mixtral", "mixtral", 32, 4096, 14336, 32, 8, 32000, num_local_experts=8),
    "small": _model("Qwen2", "qwen2", 28, 1536, 8960, 12, 2, 151936, tie_word_embeddings=True)
    | {"sliding_window": 32768, "use_sliding_window": False, "max_window_layers": 21},
    "gemma3": _model("Gemma3", "gemma3_text", 62, 5376, 21504, 32, 16, 262208, head_dim=128)
    | {"tie_word_embeddings": True, "sliding_window": 1024, "sliding_window_pattern": 6}
    | {"hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 168},
    "glm": _model("Glm4Moe", "glm4_moe", 46, 4096, 10944, 96, 8, 151552, head_dim=128)
    | {"n_routed_experts": 128, "n_shared_experts": 1, "moe_intermediate_size": 1408}
    | {"num_experts_per_tok": 8, "first_k_dense_replace": 1, "attention_bias": True},
}
_TP = "tensor-parallel-size"
MORE = [
    *(("mi355x", name, {_TP: 8}) for name in ("ds32", "m2", "nemo", "mixtral", "gemma3", "glm")),
    ("mi355x", "shared_indexers", {_TP: 8}),
    *(("mi355x", name, {_TP: 4}) for name in ("moe_awq", "qwen_gptq", "llama_fp8", "m2")),
    ("mi355x", "small", {_TP: 4, "dtype": "float16"}),
    ("mi355x", "glm", {_TP: 2, "data-parallel-size": 2, "enable-expert-parallel": True}),
    ("mi355x", "mixtral", {"pipeline-parallel-size": 4, "kv-cache-dtype": "fp8"}),
    ("mi355x", "ds", {_TP: 8, "decode-context-parallel-size": 4}),
    ("b200", "ds32", {_TP: 8, "kv-cache-dtype": "fp8"}),
    ("h200", "ds32", {_TP: 8, "kv-cache-dtype": "fp8"}),
    ("gb10", "ds32", {_TP: 2, "kv-cache-dtype": "fp8"}),
    ("b200", "ds32", {_TP: 8}),
    ("b200", "oss", {_TP: 4}),
    (
        "b200",
        "glm",
        {_TP: 4, "speculative-config": {"method": "ngram", "num_speculative_tokens": 2}},
    ),
]
_OF_M3 = {"language-model-only": True, "block-size": 128, "attention-backend": "TRITON_ATTN"}


def started(folder, set_ups):
    cases = {
        str(number): {"config": CONFIGS[name], "chip": chip}
        | {"env": chips.AITER if chip == "mi355x" else {}}
        | {"flags": {"max-model-len": 4096} | flags | (_OF_M3 if name == "m3" else {})}
        for number, (chip, name, flags) in enumerate(set_ups)
    }
    return [each["memory"] for each in chips.dry_starts(folder, "0.36.0", cases).values()]


def estimated(project, chip, name, flags, size):
    env = chips.AITER if chip == "mi355x" else {}
    project.recipe(serve={"model": "org/model", "args": flags}, run={"chip": chip}, env=env)
    # vLLM makes no layers for MTP unless they are asked for, so that size has none.
    config = {key: value for key, value in CONFIGS[name].items() if "nextn" not in key}
    facts = ModelFacts(
        "org/model", config, files=CheckpointFiles(weight_bytes=size, has_quantisation_file=False)
    )
    return estimate(project.plan().recipe, Served(facts), None)


def test_the_estimate_and_the_dry_start_agree_with_real_vllm(project, tmp_path):
    names, recorded = list(CONFIGS), _FILE["ranks"]
    set_ups = [*(tuple(each[:3]) for each in recorded), *MORE]
    found = started(tmp_path, [*(("mi355x", name, {}) for name in names), *set_ups])
    sizes = {name: each["weights"] for name, each in zip(names, found, strict=False)}
    sizes["oss"] = 65_248_815_744  # worked out from its shapes, as a checkpoint is not padded
    real, given, faults = found[len(names) :], 0, []
    for (*_, weights, per_token, _), own in zip(recorded, real, strict=False):
        assert (own["weights"], own["kv_per_token"]) == pytest.approx(
            (weights, per_token), rel=0.01
        )
    for (chip, name, flags), own in zip(set_ups, real, strict=True):
        ours = estimated(project, chip, name, flags, sizes[name])
        per_token = ours.cache and ours.cache.per_token * flags.get(
            "decode-context-parallel-size", 1
        )
        ratios = ours.weights.likely / own["weights"], per_token and per_token / own["kv_per_token"]
        print(chip, name, flags, ratios, ours.lacks)
        given += bool(per_token)
        is_off = abs(ratios[0] - 1) > 0.05 or abs((ratios[1] or 1) - 1) > 0.02
        faults += [(chip, name, flags, ratios)] * (is_off or ours.weights.least > own["weights"])
    assert faults == [] and given >= 0.9 * len(set_ups)
    for chip, name, flags, *_, tokens in recorded:
        ratio = estimated(project, chip, name, flags, 1).tokens_in(64 * GIB) / tokens
        assert 0.95 < ratio < (1.25 if name == "oss" else 1.03), (chip, name, flags)


def test_the_dry_start_refuses_only_what_the_weights_leave_no_room_for(tmp_path):
    def case(name, **flags):
        return {"config": CONFIGS[name], "chip": "gb10", "bounds_cache": True, "flags": flags}

    half = {"gpu-memory-utilization": 0.55}
    cases = {"weights": case("llama"), "length": case("qwen", **half)}
    cases["fits"] = case("qwen", **half, **{"max-model-len": 8192})
    cases["whole"] = case("qwen")
    found = chips.dry_starts(tmp_path, "0.36.0", cases)
    print(found)
    assert [each["stages"]["cache"][0] for each in found.values()] == [False, False, True, True]
    memory = found["fits"]["memory"]
    left = (memory["budget"] - memory["weights"]) / memory["kv_per_token"]
    assert memory["kv_tokens"] == pytest.approx(left, rel=0.01)
    assert memory["budget"] == pytest.approx(0.55 * found["whole"]["memory"]["budget"])


def test_weights_that_may_move_are_refused_only_beyond_their_bound(tmp_path):
    usual = {"config": CONFIGS["llama"], "chip": "gb10", "bounds_cache": True}
    usual["flags"] = {"max-model-len": 4096}
    cases = {str(size): usual | {"movable": size * GIB} for size in (10, 60)}
    found = chips.dry_starts(tmp_path, "0.36.0", cases)
    assert [each["stages"]["cache"][0] for each in found.values()] == [False, True]


def test_a_sparse_indexer_needs_aiter_on_mi300x(tmp_path):
    usual = {"config": chips.CONFIGS["ds32"], "chip": "mi300x", "flags": {_TP: 8}}
    found = chips.dry_starts(tmp_path, "0.36.0", {"off": usual, "on": usual | {"env": chips.AITER}})
    off, on = (each["stages"]["model"] for each in found.values())
    assert off[0] is False and "requires AITER" in off[1] and on[0]
