# yaml-language-server: $schema=../../schemas/recipe.json
# Moves a day-zero MiniMax-M3 target to a release that has the fix.
base: docker.io/vllm/vllm-openai-rocm:v0.27.1
patches: !replace []
profiles: null # the day-zero profiles have no evidence on this release
env:
  VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS: 1800
serve:
  args:
    kv-cache-dtype: fp8
    trust-remote-code: true
    enable-prefix-caching: true
    enable-chunked-prefill: true
    gpu-memory-utilization: 0.90
    max-num-batched-tokens: 32768
  speculative:
    model: Inferact/MiniMax-M3-EAGLE3-GQA
    attention_backend: TRITON_ATTN # unpinned, the drafter falls back to a slow backend
evidence:
  source: SemiAnalysisAI/InferenceX at 843c6254f
