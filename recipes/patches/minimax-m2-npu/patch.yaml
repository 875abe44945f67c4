# yaml-language-server: $schema=../../../schemas/patch.json
description: On an NPU, MiniMax-M2's fp8 checkpoint fails validation, and graph capture lacks the AIV mode.
requires:
  # Without the dequantiser, fp8 weights are reported to load wrongly, and in silence.
  - &dequantiser {file: vllm_ascend/patch/worker/patch_minimax_m2.py, contains: "def _dequantize_fp8_block_weight("}
  - {file: vllm/config/model.py, contains: "def _verify_quantization("}
  - {file: vllm/config/model.py, contains: "def _verify_cuda_graph("}
fixed_when:
  - *dequantiser
  - {file: vllm_ascend/patch/platform/patch_minimax_m2_config.py}
plugin: minimax_m2_npu.py
