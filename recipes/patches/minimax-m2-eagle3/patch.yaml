# yaml-language-server: $schema=../../../schemas/patch.json
description: vLLM refuses eagle3 for MiniMax-M2, whose model type is not on its list.
requires:
  - any_of: # the model must speak EAGLE3, by vLLM's own class or by vllm-ascend's patch
      - {file: vllm/model_executor/models/minimax_m2.py, class: MiniMaxM2ForCausalLM, inherits: SupportsEagle3}
      - {file: vllm_ascend/patch/worker/patch_minimax_m2.py, contains: "supports_eagle3 = True"}
fixed_when:
  - any_of: # on the list, or the list is gone
      - {file: &config vllm/config/speculative.py, contains: "            \"minimax_m2\",\n"}
      - {file: *config, lacks: "is only supported for {"}
edits:
  - file: *config
    find: |2
              aux_hidden_states_supported = [
    replace: |2
              aux_hidden_states_supported = [
                  "minimax_m2",
