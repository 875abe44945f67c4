# yaml-language-server: $schema=../../../schemas/patch.json
description: A multimodal wrapper such as MiMo-V2 Omni is refused EAGLE3, though its language model has it.
# This covers the V2 model runner, the default on CUDA. The case known to work has no pipeline
# parallelism. The anchor is in releases that need no fix, so the conditions decide.
requires:
  - {file: &wrapper vllm/model_executor/models/mimo_v2_omni.py}
  - {file: vllm/model_executor/models/mimo_v2.py, class: MiMoV2FlashForCausalLM, inherits: SupportsEagle3}
fixed_when:
  - {file: *wrapper, class: MiMoV2OmniForCausalLM, inherits: SupportsEagle3}
edits:
  - file: vllm/v1/worker/gpu/spec_decode/eagle/eagle3_utils.py
    find: |2
          if not supports_eagle3(model):
              raise RuntimeError("Model does not support EAGLE3 interface")
    replace: |2
          if not supports_eagle3(model):
              try:
                  inner = model.get_language_model()
              except (AttributeError, NotImplementedError):
                  inner = None
              if inner is None or not supports_eagle3(inner):
                  inner = getattr(model, "language_model", None)
              if inner is None or not supports_eagle3(inner):
                  raise RuntimeError("Model does not support EAGLE3 interface")
              logger.info(
                  "%s lacks the EAGLE3 interface; using its language model, %s",
                  type(model).__name__,
                  type(inner).__name__,
              )
              model = inner
