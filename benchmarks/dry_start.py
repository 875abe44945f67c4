"""A dry start of a large model, against building the same vLLM's parser, and the chat check."""

from __future__ import annotations

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import TOOL, Goals, medians, run
from tests.standins import environments, packages, wheels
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
_CHAT = """
import pathlib, sys, time
from vllm_images.verifier import probe
parsed = probe.serve_parser().parse_args(["serve", "org/model", *sys.argv[2:]])
start = time.perf_counter()
found = probe.check_chat(parsed, pathlib.Path(sys.argv[1]))
print("\\n", found["ok"], time.perf_counter() - start)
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


def _chat_seconds(python: Path, env: dict[str, str]) -> float:
    """The probe has imported vLLM for the command check by then, so only the rest counts."""
    cache = wheels.CACHE / "huggingface"
    run([*TOOL, "download", "cpu", "--model-cache", cache], HF_HUB_OFFLINE="0")
    model = next(cache.glob("**/*SmolLM2*/snapshots/*"))
    template = packages.sdist("vllm", "0.36.0") / "examples/tool_chat_template_hermes.jinja"
    flags = [
        "--enable-auto-tool-choice",
        "--tool-call-parser=hermes",
        f"--chat-template={template}",
    ]
    *_, is_ok, seconds = run([python, "-c", _CHAT, model, *flags], (0,), **env).output.split()
    if is_ok != "True":
        sys.exit("the chat check did not pass")
    return float(seconds)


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
    chat, rest = _chat_seconds(python, env), parser + times[0]
    goals.at_most(
        "chat / the rest of verify", chat / rest, 0.25, f"{chat:.1f} s against {rest:.1f} s"
    )
    return goals.missed


if __name__ == "__main__":
    sys.exit(main())
