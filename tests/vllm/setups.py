"""Runs inside a real vLLM: makes seeded set-ups, and prints whether its engine config takes each.

Beside a list of common flags, the set-ups draw on every flag and key that this release has.
"""

import argparse
import contextlib
import copy
import dataclasses
import io
import json
import logging
import os
import random
import sys
import traceback
import typing
from pathlib import Path

from tests.vllm import configs
from vllm_images.runtime.serving.argv import serve_argv
from vllm_images.verifier.probe import serve_parser

output, count, seed = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
kinds = sys.argv[4:]
os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # as the `vllm` command sets it
logging.disable(logging.CRITICAL)
root = serve_parser()

import transformers  # noqa: E402 (only once a platform is chosen)
import vllm.config.vllm  # noqa: E402
from transformers.models.auto import modeling_auto  # noqa: E402
from vllm.config import SpeculativeConfig  # noqa: E402
from vllm.engine.arg_utils import AsyncEngineArgs  # noqa: E402
from vllm.entrypoints.cli.serve import ServeSubcommand  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402
from vllm.platforms.cpu import CpuPlatform  # noqa: E402
from vllm.usage.usage_lib import UsageContext  # noqa: E402

CpuPlatform.check_and_update_config = classmethod(lambda *_: None)  # it wants a CPU build
vllm.config.vllm.HAS_TRITON = True  # as on any accelerator
registry._run_in_subprocess = lambda function: function()
chance = random.Random(seed)
COMMON = {
    "tensor-parallel-size": [1, 2, 2, 4, 8, 3],
    "pipeline-parallel-size": [1, 2, 2],
    "data-parallel-size": [1, 2, 4],
    "data-parallel-size-local": [1, 2, 8],
    "decode-context-parallel-size": [1, 2, 4],
    "nnodes": [1, 2, 3],
    "distributed-executor-backend": ["mp", "mp", "uni", "external_launcher"],
    "enable-expert-parallel": [True],
    "max-model-len": [512, 2048, 4096, 8192, "16k", 40000, 200000],
    "max-num-seqs": [1, 8, 64, 256, 1024, 0],
    "max-num-batched-tokens": [32, 512, 2048, 8192, 32768],
    "enable-chunked-prefill": [True, False],
    "enable-prefix-caching": [True, False],
    "gpu-memory-utilization": [0.5, 0.85, 0.9, 0.95, 85],
    "async-scheduling": [True, False],
    "enforce-eager": [True],
    "enable-log-outputs": [True],
    "dtype": ["auto", "bfloat16", "float16", "float32"],
    "quantization": ["fp8", "awq", "gptq", "compressed-tensors"],
    "enable-lora": [True],
    "runner": ["generate", "pooling"],
    "block-size": [16, 32, 128],
    "limit-mm-per-prompt": [{"image": 2}, {"image": -1}, "image=2"],
    "hf-overrides": [
        {"max_position_embeddings": 65536},
        {"num_attention_heads": 6},
        {"text_config": {"max_position_embeddings": 65536}},
        {"rope_scaling": {"rope_type": "linear", "factor": 32.0}},
        {"rope_parameters": {"rope_type": "linear", "factor": 32.0}},
    ],
    "compilation-config": [
        {"cudagraph_mode": "FULL_DECODE_ONLY"},
        {"mode": 3},
        {"mode": 7},
        {"custom_ops": ["all", "none"]},
        {"cudagraph_capture_sizes": [1, 2, 4], "max_cudagraph_capture_size": 8},
    ],
}
NUMBERS = [0, 1, 2, 3, 16, 4096, -1]


def literals(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return [each for each in typing.get_args(annotation) if each is not None]
    return [value for each in typing.get_args(annotation) for value in literals(each)]


def values_for(annotation):
    kinds = {annotation, *typing.get_args(annotation)}
    plain = [True, False] if bool in kinds else NUMBERS if int in kinds else []
    is_simple = typing.get_origin(annotation) not in (list, dict, tuple, set)
    return (literals(annotation) or plain or [0, 0.5, 2.5] * (float in kinds)) * is_simple


def rare_flags():
    fields = {each.name: each.type for each in dataclasses.fields(AsyncEngineArgs)}
    found = {}
    for action in root._subparsers._group_actions[0].choices["serve"]._actions:
        name = action.dest.replace("_", "-")
        if action.dest in fields and f"--{name}" in action.option_strings:
            if isinstance(action, argparse.BooleanOptionalAction):
                found[name] = [True, True, False]
            elif action.nargs is None:
                choices = [each for each in action.choices or () if each not in (None, "None")]
                found[name] = choices or values_for(fields[action.dest])
    # These choose how files are read or fetched, and so would ask for more than a config.json.
    left_out = ("config-format", "model-impl", "tokenizer-mode", "load-format")
    return {name: values for name, values in found.items() if values and name not in left_out}


RARE = rare_flags()
KEYS = {each.name: values_for(each.type) for each in dataclasses.fields(SpeculativeConfig)}
METHODS = [each for each in KEYS.pop("method") if not each.endswith("_mtp")]
KEYS = {name: values for name, values in KEYS.items() if values and name != "quantization"}


def other_models():
    """Return what Transformers saves by default for each of vLLM's architectures that it has."""
    found = {}
    for table in (names for key, names in vars(modeling_auto).items() if key.endswith("_NAMES")):
        for model_type, name in table.items():
            if isinstance(name, str) and name in registry.ModelRegistry.get_supported_archs():
                with contextlib.suppress(Exception):
                    saved = transformers.AutoConfig.for_model(model_type).to_json_string()
                    found[name] = json.loads(saved) | {"architectures": [name]}
    return dict(sorted(found.items()))


OTHERS = other_models()
TARGETS = configs.TARGETS | {"any": OTHERS}


def speculation(kind):
    usual = [each for each in ("ngram", "eagle3", "eagle", "draft_model") if each in METHODS]
    method = "mtp" if kind == "mtp" and chance.random() < 0.7 else chance.choice(METHODS + usual)
    config = {"method": method}
    if drafts := configs.DRAFTS.get(method):
        config["model"] = chance.choice(list(drafts))
    if chance.random() < 0.92:
        config["num_speculative_tokens"] = chance.choice([1, 2, 3, 3, 5])
    if chance.random() < 0.15:
        config["draft_tensor_parallel_size"] = chance.choice([1, 2, 4])
    if chance.random() < 0.2:
        key = chance.choice(list(KEYS))
        config[key] = chance.choice(KEYS[key])
    return config


def set_up():
    kind = chance.choice(kinds or ["dense", *TARGETS])
    flags = {name: chance.choice(COMMON[name]) for name in chance.sample(list(COMMON), 2)}
    for name in chance.sample(list(RARE), chance.choice([0, 1, 2])):
        flags[name] = chance.choice(RARE[name])
    if chance.random() < 0.5:
        flags["speculative-config"] = speculation(kind)
    return {"kind": kind, "model": chance.choice(list(TARGETS[kind])), "flags": flags}


def refusal(model, flags):
    """Return None, or the error's place in vLLM and its message."""
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            # The parser's defaults are objects, which an engine's config would change for good.
            arguments = copy.deepcopy(root.parse_args(serve_argv(model, flags)[1:]))
        arguments.model = model
        ServeSubcommand().validate(arguments)
        engine = AsyncEngineArgs.from_cli_args(arguments)
        engine.create_engine_config(UsageContext.OPENAI_API_SERVER)
    except SystemExit:
        message = complaint.getvalue().rpartition(" error: ")[2]
        return {"place": message.partition(":")[0], "kind": "parser", "message": message}
    except Exception as error:
        kind = type(error).__name__
        if kind == "ValidationError":
            first = error.errors()[0]
            if not (error := first.get("ctx", {}).get("error")):
                return {
                    "place": f"{first['loc']} {first['type']}",
                    "kind": kind,
                    "message": first["msg"],
                }
        last = [
            each for each in traceback.extract_tb(error.__traceback__) if "/vllm/" in each.filename
        ][-1]
        place = f"vllm/{last.filename.rpartition('/vllm/')[2]}:{last.lineno}"
        return {"place": place, "kind": type(error).__name__, "message": str(error)}
    return None


for name, config in (configs.ALL | OTHERS).items():
    Path(name).mkdir(exist_ok=True)
    Path(name, "config.json").write_text(json.dumps(config))
variables = dict(os.environ)
with output.open("w") as file:
    for _ in range(count):
        made = set_up()
        made["refusal"] = refusal(made["model"], made["flags"])
        print(json.dumps(made), file=file)
        os.environ.clear()  # vLLM sets some for itself
        os.environ.update(variables)
