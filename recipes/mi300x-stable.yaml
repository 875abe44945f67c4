# yaml-language-server: $schema=../schemas/recipe.json
description: MiniMax-M3 with EAGLE3 on AMD Instinct MI300X, on a vLLM release
extends: [mi300x.yaml, shared/minimax-m3-stable.yaml]
env:
  VLLM_ROCM_USE_AITER: 1
  VLLM_ROCM_USE_AITER_MHA: 0
  TORCH_BLAS_PREFER_HIPBLASLT: 1
  NCCL_MIN_NCHANNELS: 112
  GPU_MAX_HW_QUEUES: 2
serve:
  args:
    max-num-batched-tokens: 16384
