# yaml-language-server: $schema=../../../schemas/patch.json
description: MiniMax-M3 on ROCm fails to start with "Model does not support EAGLE3 interface".
upstream: https://github.com/vllm-project/vllm/pull/45546
requires:
  - file: &model vllm/models/minimax_m3/amd/model.py
fixed_when:
  - {file: *model, class: MiniMaxM3Model, inherits: EagleModelMixin}
  - {file: *model, class: MiniMaxM3SparseForCausalLM, inherits: SupportsEagle3}
  - {file: *model, class: MiniMaxM3SparseForConditionalGeneration, inherits: SupportsEagle3}
  # The classes alone claim the interface; forward must also collect the states and return them.
  - {file: *model, contains: "self._maybe_add_hidden_state("}
  - {file: *model, contains: "return hidden_states, aux_hidden_states"}
  - {file: *model, lacks: ") -> torch.Tensor:\n        if inputs_embeds is not None:"}
  # And the names must be imported, or the module would not load.
  - {file: *model, contains: "EagleModelMixin,"}
  - {file: *model, lacks: "import (\n    MultiModalEmbeddings,\n    SupportsMultiModal,\n)"}
edits:
  - file: *model
    find: |
      from vllm.model_executor.models.interfaces import (
          MultiModalEmbeddings,
          SupportsMultiModal,
    replace: |
      from vllm.model_executor.models.interfaces import (
          EagleModelMixin,
          MultiModalEmbeddings,
          SupportsEagle3,
          SupportsMultiModal,
  - file: *model
    find: "class MiniMaxM3Model(nn.Module):"
    replace: "class MiniMaxM3Model(nn.Module, EagleModelMixin):"
  - file: *model
    find: |2
          ) -> torch.Tensor:
              if inputs_embeds is not None:
    replace: |2
          ) -> torch.Tensor | tuple[torch.Tensor, list[torch.Tensor]]:
              if inputs_embeds is not None:
  - file: *model
    find: |2
              for layer in self.layers[self.start_layer : self.end_layer]:
                  hidden_states, residual = layer(positions, hidden_states, residual)

              hidden_states, _ = self.norm(hidden_states, residual)
              return hidden_states
    replace: |2
              # The drafter picks its inputs by depth: 0 is the embedding, n the nth layer's output.
              aux_hidden_states: list[torch.Tensor] = []
              self._maybe_add_hidden_state(aux_hidden_states, 0, hidden_states, residual)
              for depth, layer in enumerate(self.layers[self.start_layer : self.end_layer], 1):
                  hidden_states, residual = layer(positions, hidden_states, residual)
                  self._maybe_add_hidden_state(aux_hidden_states, depth, hidden_states, residual)

              hidden_states, _ = self.norm(hidden_states, residual)
              if not aux_hidden_states:
                  return hidden_states
              return hidden_states, aux_hidden_states
  - file: *model
    find: "class MiniMaxM3SparseForCausalLM(nn.Module):"
    replace: "class MiniMaxM3SparseForCausalLM(nn.Module, SupportsEagle3):"
  - file: *model
    find: "class MiniMaxM3SparseForConditionalGeneration(nn.Module, SupportsMultiModal):"
    replace: "class MiniMaxM3SparseForConditionalGeneration(nn.Module, SupportsMultiModal, SupportsEagle3):"
