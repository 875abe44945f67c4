"""Make a model or its draft on the meta device, where a tensor has a shape and no memory."""

import copy
import os
from importlib import import_module
from pathlib import Path
from typing import Any


def join_group_of_one(config: Any, folder: Path) -> None:
    """Make this process the only rank, so that it holds the whole model."""
    configs, distributed = import_module("vllm.config"), import_module("vllm.distributed")
    config.parallel_config = alone = configs.ParallelConfig()
    if speculative := config.speculative_config:
        speculative.target_parallel_config = speculative.draft_parallel_config = alone
    # Nothing is run, so nothing is compiled.
    config.compilation_config.mode = configs.CompilationMode.NONE
    os.environ.update(GLOO_SOCKET_IFNAME="lo")
    with configs.set_current_vllm_config(config):
        distributed.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
        distributed.initialize_model_parallel(1, 1)


def model_class(config: Any) -> Any:
    loading = import_module("vllm.model_executor.model_loader.utils")
    return loading.get_model_architecture(config.model_config)[0]


def make_model(config: Any) -> Any:
    return _make(config, config.model_config)


def make_unquantised(config: Any) -> Any:
    """The same classes make it, and need no kernel to be chosen."""
    plain = copy.copy(config)
    plain.quant_config = None
    return make_model(plain)


def make_draft(config: Any) -> Any:
    draft = config.speculative_config.draft_model_config
    if config.speculative_config.method == "draft_model":  # a plain model, unaware of a target
        config = copy.copy(config)
        config.model_config = draft
        config.quant_config = config.get_quantization_config(draft, config.load_config)
    return _make(config, draft)


def summary(model: Any) -> str:
    count = sum(each.numel() for each in model.parameters())
    kind = type(model)
    return f"made {kind.__module__}.{kind.__name__}, with {count / 1e6:,.0f}M parameters"


def _make(config: Any, model_config: Any) -> Any:
    loading, torch = import_module("vllm.model_executor.model_loader.utils"), import_module("torch")
    config.compilation_config.static_forward_context.clear()  # or the layers' names would clash
    torch.set_default_dtype(model_config.dtype)
    with torch.device("meta"), import_module("vllm.config").set_current_vllm_config(config):
        return loading.initialize_model(config, model_config=model_config)
