# yaml-language-server: $schema=../schemas/recipe.json
description: MiniMax-M3 in MXFP4 with EAGLE3 on AMD Instinct MI355X, on a vLLM release
hardware: 4x AMD MI355X
extends: [mi355x.yaml, shared/minimax-m3-stable.yaml]
env:
  VLLM_ROCM_USE_AITER: 1
  VLLM_ROCM_USE_AITER_MOE: 1
  VLLM_ROCM_USE_AITER_FUSION_SHARED_EXPERTS: 1
  VLLM_ROCM_SHUFFLE_KV_CACHE_LAYOUT: 1 # only with tensor-parallel-size 4
  VLLM_ROCM_QUICK_REDUCE_QUANTIZATION: INT4
  VLLM_ROCM_QUICK_REDUCE_CAST_BF16_TO_FP16: 0
  VLLM_ROCM_QUICK_REDUCE_QUANTIZATION_MIN_SIZE_KB: 256
serve:
  model: amd/MiniMax-M3-MXFP4
  architecture: MiniMaxM3SparseForConditionalGeneration
  args:
    tensor-parallel-size: 4
    gpu-memory-utilization: 0.85
    moe-backend: aiter
    hf-overrides: {text_config: {use_index_cache: true, index_topk_freq: 4}}
run:
  accelerators: 4
evidence:
  note: That project ran these settings on the hardware, but set no reasoning parser here.
