# yaml-language-server: $schema=../schemas/recipe.json
description: YuE2 music generation on DGX Spark, with a checkpoint of your choice such as NVFP4
hardware: 1x DGX Spark
extends: shared/dgx-spark.yaml
base: docker.io/vllm/vllm-openai:v0.19.0-aarch64-cu130 # yue2 insists on exactly 0.19.0
install:
  packages:
    - https://github.com/multimodal-art-projection/YuE/releases/download/yue2-v0.1.6/yue2_infer-0.1.6-py3-none-any.whl
    - transformers==4.57.6
    - huggingface-hub==0.36.2
    - safetensors==0.7.0
    - tiktoken==0.12.0
    - numpy==2.2.6
    - soundfile==0.13.1
    - accelerate==1.13.0
patches: [yue2-ar-checkpoint]
command: [yue2, generate, --backend, vllm]
run:
  host_env: [YUE2_AR_CHECKPOINT]
evidence:
  source: multimodal-art-projection/YuE, yue2-infer 0.1.6
  note: No report from a Spark was found. The weights are reported to be non-commercial.
