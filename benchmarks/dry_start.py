"""A dry start of a large model, against building the same vLLM's parser."""

from __future__ import annotations

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import Goals, medians, run
from tests.standins import environments
from vllm_images.accelerators import CHIPS
from vllm_images.verifier.dry.device import with_empty_driver
from vllm_images.verifier.dry.request import STOCK, named_models

_PARSER = "from vllm_images.verifier import probe\nprobe.serve_parser()"
# Two processes are alive at a time. They share most of their pages, so twice the larger is a bound.
_DRY_START = """
import json, resource, sys
from vllm_images.verifier import probe
outcomes = probe.dry_start(*json.loads(sys.argv[1]), probe.serve_parser)
peak = 2 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print("\\n" + json.dumps([peak, [each.ok for each in outcomes]]))
"""
_SHAPE = {"hidden_size": 4096, "num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 128}
_DRAFT = STOCK | _SHAPE | {"num_hidden_layers": 1, "max_position_embeddings": 262144}
_MODEL = _DRAFT | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_hidden_layers": 94,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 1536,
    "quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"},
}
_EAGLE3 = {"method": "eagle3", "model": "org/draft", "num_speculative_tokens": 3}
_SOUND = {"tensor-parallel-size": 4, "speculative-config": _EAGLE3}
_CASES = {"sound": _SOUND, "refused": _SOUND | {"attention-backend": "TRITON_MLA"}}


def _asked(flags: dict[str, Any]) -> str:
    request = {"accelerator": "cuda", "chip": "h200", "names_chip": True, "devices": 4}
    request |= {"added_flags": {}, "variables": [], "patched": [], "is_all_in_config": True}
    request |= {"memory": CHIPS["h200"].memory, "bounds_cache": True, "movable": 0}
    request |= {"models": named_models("org/model", flags), "config": _MODEL, "draft": _DRAFT}
    return json.dumps(
        [{"model": "org/model", "flags": flags}, request | {"draft_lack": "", "doubt": ""}]
    )


def main() -> bool:
    goals, python = Goals(), environments.official("latest")
    env = with_empty_driver({"PYTHONPATH": str(Path(__file__).parent.parent / "src")})
    starts = [
        partial(run, [python, "-c", _DRY_START, _asked(e)], (0,), **env) for e in _CASES.values()
    ]
    parser, *times = medians(1, partial(run, [python, "-c", _PARSER], (0,), **env), *starts)
    for name, start, seconds in zip(_CASES, starts, times, strict=True):
        peak, states = json.loads(start().output.splitlines()[-1])
        if (False in states) != (name == "refused") or (name == "sound" and not all(states)):
            sys.exit(f"the {name} set-up gave {states}")
        detail = f"{seconds:.1f} s against {parser:.1f} s"
        goals.at_most(f"dry start, {name} / vLLM's parser", seconds / parser, 3, detail)
        goals.at_most(f"dry start, {name}, peak GB", peak / 1e6, 4)
    return goals.missed


if __name__ == "__main__":
    sys.exit(main())
