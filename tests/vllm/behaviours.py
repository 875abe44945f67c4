"""Runs inside a real vLLM, patched or not: prints what one patch is meant to change, as JSON."""

import __future__

import ast
import importlib
import json
import logging
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

vllm.platforms.current_platform = CpuPlatform()
logged = []
handler = logging.Handler()
handler.emit = lambda record: logged.append(record.getMessage())
logging.getLogger("vllm").addHandler(handler)


def attempt(action):
    try:
        return action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def eagle3_inner_model():
    from vllm.model_executor.models.interfaces import SupportsEagle3
    from vllm.v1.worker.gpu.spec_decode.eagle import eagle3_utils

    class Language(torch.nn.Module, SupportsEagle3):
        layers = None

        def get_eagle3_default_aux_hidden_state_layers(self):
            return (1, 2)

        def set_aux_hidden_state_layers(self, layers):
            self.layers = layers

    def through(wrap):
        inner, wrapper = Language(), torch.nn.Module()
        vars(wrapper).update(wrap(inner))
        eagle3_utils.set_eagle3_aux_hidden_state_layers(
            wrapper, SimpleNamespace(draft_model_config=None)
        )
        return inner.layers

    return {
        "method": attempt(lambda: through(lambda inner: {"get_language_model": lambda: inner})),
        "attribute": attempt(lambda: through(lambda inner: {"language_model": inner})),
        "none": attempt(lambda: through(lambda _: {"language_model": torch.nn.Module()})),
        "logged": any("Module lacks" in each and "Language" in each for each in logged),
    }


def minimax_m3_forward():
    """Only the class is compiled: with no GPU, importing its package gives the NVIDIA twin."""
    from vllm.model_executor.models import interfaces

    module = ast.parse(Path(sys.argv[2]).read_text())
    module.body = [node for node in module.body if getattr(node, "name", "") == "MiniMaxM3Model"]
    scope = vars(interfaces) | {"nn": torch.nn, "torch": torch}
    exec(compile(module, "model.py", "exec", __future__.annotations.compiler_flag), scope)
    model = scope["MiniMaxM3Model"].__new__(scope["MiniMaxM3Model"])
    torch.nn.Module.__init__(model)
    model.start_layer, model.end_layer = 0, 3
    model.layers = [lambda _, hidden, residual: (hidden * 2, torch.ones(1))] * 3
    model.norm = lambda hidden, residual: (hidden + residual, None)

    def forward(wanted):
        model.aux_hidden_state_layers = wanted
        result = model.forward(None, None, torch.tensor([5.0]))
        return (
            result.item()
            if torch.is_tensor(result)
            else [result[0].item(), [each.item() for each in result[1]]]
        )

    return {"asked": forward((0, 2)), "not asked": forward(())}


def model_config(model_type, quantization=None, **options):
    """A real ModelConfig, from a checkpoint that is only a config.json."""
    from vllm.config import ModelConfig

    architecture = {"minimax_m2": "MiniMaxM2ForCausalLM", "gpt2": "GPT2LMHeadModel"}[model_type]
    config = {"model_type": model_type, "architectures": [architecture], "torch_dtype": "bfloat16"}
    config |= {"quantization_config": {"quant_method": quantization}} if quantization else {}
    folder = Path(f"{model_type}-{quantization}").absolute()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return ModelConfig(model=str(folder), skip_tokenizer_init=True, **options)


def minimax_m2_eagle3():
    from vllm.config import SpeculativeConfig
    from vllm.model_executor.models.registry import ModelRegistry

    def verify(model_type):
        config = object.__new__(SpeculativeConfig)
        ran = []
        target = SimpleNamespace(hf_text_config=SimpleNamespace(model_type=model_type))
        vars(config).update(
            method="eagle3",
            num_speculative_tokens=3,
            tensor_parallel_size=None,
            draft_model_config=None,
            target_model_config=target,
            verify_equal_vocab_size_if_draft_model=lambda: ran.append("vocabulary"),
        )
        config._verify_args()
        return ran

    return {
        "minimax": attempt(lambda: verify("minimax_m2")),
        "unlisted": attempt(lambda: verify("gpt2")),
        "alias": attempt(
            lambda: ModelRegistry.models["Eagle3MiniMaxM2ForCausalLM"].load_model_cls().__name__
        ),
    }


def minimax_m2_npu():
    import transformers

    class MiniMaxM2Config(transformers.LlamaConfig):  # a real checkpoint brings its own class
        model_type = "minimax_m2"

    transformers.AutoConfig.register("minimax_m2", MiniMaxM2Config, exist_ok=True)
    platform = vllm.platforms.current_platform
    type(platform).supported_quantization = ["ascend"]  # as on an NPU: no fp8
    importlib.import_module("vllm.plugins").load_general_plugins()

    def outcome(device, model_type, quantization=None, mode=None, **options):
        type(platform).device_name = device
        os.environ.pop("HCCL_OP_EXPANSION_MODE", None)
        os.environ.update({"HCCL_OP_EXPANSION_MODE": mode} if mode else {})
        logged.clear()
        result = attempt(lambda: model_config(model_type, quantization, **options).quantization)
        warned = any("MiniMax-M2" in each for each in logged)
        return [
            "refused" if "not supported" in str(result) else result,
            os.environ.get("HCCL_OP_EXPANSION_MODE"),
            warned,
        ]

    return {
        "fp8": outcome("npu", "minimax_m2", "fp8"),
        "graphs": outcome("npu", "minimax_m2"),
        "other mode": outcome("npu", "minimax_m2", mode="AI_CPU"),
        "eager": outcome("npu", "minimax_m2", enforce_eager=True),
        "other model": [outcome("npu", "gpt2", "fp8"), outcome("npu", "gpt2")],
        "other device": [outcome("cpu", "minimax_m2", "fp8"), outcome("cpu", "minimax_m2")],
    }


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]]()))
