# yaml-language-server: $schema=../schemas/recipe.json
description: SmolLM2 with n-gram speculation on any x86-64 CPU
hardware: x86-64 CPU
base: docker.io/vllm/vllm-openai-cpu:v0.32.0-x86_64
env:
  VLLM_CPU_KVCACHE_SPACE: 1 # GB
  VLLM_CPU_OMP_THREADS_BIND: nobind # binding needs privileges that a container lacks
serve:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  architecture: LlamaForCausalLM
  model_type: llama
  args:
    max-model-len: 512
    enforce-eager: true
    dtype: float32
  speculative: {method: ngram, num_speculative_tokens: 3, prompt_lookup_max: 3}
profiles: # to compare with `verify --serve`
  no-draft: {description: No speculation, speculative: null}
  draft-2: {description: Two draft tokens, speculative: {num_speculative_tokens: 2}}
  draft-6: {description: Six draft tokens, speculative: {num_speculative_tokens: 6}}
run:
  shm_size: 2g
evidence:
  source: this project's `make test-vllm`
  note: It serves there on a stand-in base with a community CPU build, not on this base.
