"""MiniMax-M2 on an NPU: load fp8 checkpoints as bf16, and capture graphs in the AIV mode."""

import os

MODE = "HCCL_OP_EXPANSION_MODE"


def register():
    import vllm.platforms
    from vllm.config.model import ModelConfig
    from vllm.logger import init_logger

    if getattr(ModelConfig, "_minimax_m2_npu", False):  # vLLM may load its plugins again
        return
    logger = init_logger("vllm.minimax_m2_npu")
    verify_quantization = ModelConfig._verify_quantization
    verify_cuda_graph = ModelConfig._verify_cuda_graph

    def applies(config):
        on_npu = vllm.platforms.current_platform.device_name == "npu"
        return on_npu and config.hf_text_config.model_type == "minimax_m2"

    def verify_quantization_on_npu(config):
        checkpoint = (config.model_arch_config.quantization_config or {}) if applies(config) else {}
        if checkpoint.get("quant_method") == "fp8" and config.quantization in (None, "fp8"):
            logger.warning("This NPU has no fp8 for MiniMax-M2; the weights will load as bf16.")
            config.quantization = None
        else:
            verify_quantization(config)

    def verify_cuda_graph_on_npu(config):
        if applies(config) and not config.enforce_eager:
            mode = os.environ.setdefault(MODE, "AIV")
            if mode != "AIV":
                logger.warning("%s is %s, but MiniMax-M2's graphs are best with AIV.", MODE, mode)
        verify_cuda_graph(config)

    ModelConfig._verify_quantization = verify_quantization_on_npu
    ModelConfig._verify_cuda_graph = verify_cuda_graph_on_npu
    ModelConfig._minimax_m2_npu = True
