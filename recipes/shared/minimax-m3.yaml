# yaml-language-server: $schema=../../schemas/recipe.json
# MiniMax-M3 with EAGLE3 on the day-zero ROCm image.
extends: rocm.yaml
base: docker.io/vllm/vllm-openai-rocm:minimax-m3
patches: [minimax-m3-amd-eagle3]
env:
  VLLM_ENGINE_READY_TIMEOUT_S: 3600
  VLLM_USE_BREAKABLE_CUDAGRAPH: 0
serve:
  model: MiniMaxAI/MiniMax-M3-MXFP8
  architecture: MiniMaxM3SparseForConditionalGeneration
  args:
    tensor-parallel-size: 8
    block-size: 128 # the sparse-attention block; 16 crashes
    language-model-only: true
    attention-backend: TRITON_ATTN
    enable-prefix-caching: false
    tool-call-parser: minimax_m3
    reasoning-parser: minimax_m3
    enable-auto-tool-choice: true
  speculative:
    method: eagle3
    model: Inferact/MiniMax-M3-EAGLE3
    num_speculative_tokens: 3
evidence:
  source: SemiAnalysisAI/InferenceX at 41c27c5b3
  note: That project ran these settings on the hardware.
