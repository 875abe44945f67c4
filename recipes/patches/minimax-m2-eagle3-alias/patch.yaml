# yaml-language-server: $schema=../../../schemas/patch.json
description: vLLM's registry does not know Eagle3MiniMaxM2ForCausalLM, the architecture of MiniMax-M2's draft.
# Apart from minimax-m2-eagle3, because vLLM 0.19.1 has that fix and not this one.
fixed_when:
  - {file: &registry vllm/model_executor/models/registry.py, contains: '"Eagle3MiniMaxM2ForCausalLM":'}
edits:
  - file: *registry
    find: |2
          "Eagle3LlamaForCausalLM": ("llama_eagle3", "Eagle3LlamaForCausalLM"),
    replace: |2
          "Eagle3LlamaForCausalLM": ("llama_eagle3", "Eagle3LlamaForCausalLM"),
          "Eagle3MiniMaxM2ForCausalLM": ("llama_eagle3", "Eagle3LlamaForCausalLM"),
