# yaml-language-server: $schema=../schemas/recipe.json
description: MiMo-V2.6-Flash with DFlash on two DGX Sparks, on a vLLM release
extends: spark.yaml
base: docker.io/vllm/vllm-openai:v0.35.0-aarch64
patches: !replace []
serve:
  model: XiaomiMiMo/MiMo-V2.6-Flash-MOPD
  architecture: MiMoV2OmniForCausalLM
  args: {served-model-name: null}
  speculative: {model: null, subfolder: dflash}
run: {mounts: null}
evidence:
  note: The release has the fixes, by its source. No report from a Spark was found.
