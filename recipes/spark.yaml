# yaml-language-server: $schema=../schemas/recipe.json
description: MiMo-V2.6-Flash with DFlash on two DGX Sparks
hardware: 2x DGX Spark
extends: shared/dgx-spark.yaml
base: docker.io/vllm/vllm-openai:mimo-v26-aarch64-cu130 # a build between 0.29 and 0.30
patches: [eagle3-inner-model]
env:
  VLLM_USE_DEEP_GEMM: 0
  VLLM_ENGINE_READY_TIMEOUT_S: 3600
  PYTORCH_CUDA_ALLOC_CONF: expandable_segments:True
  NCCL_IGNORE_CPU_AFFINITY: 1
  NCCL_CUMEM_ENABLE: 0
  NCCL_NVLS_ENABLE: 0
serve:
  # The draft is a folder of the checkpoint, which this base can reach only by a local path.
  # On both nodes: hf download XiaomiMiMo/MiMo-V2.6-Flash-MOPD --local-dir THIS_PATH (173 GB)
  model: &weights /models/XiaomiMiMo/MiMo-V2.6-Flash-MOPD
  architecture: MiMoV2OmniForCausalLM
  args:
    served-model-name: XiaomiMiMo/MiMo-V2.6-Flash-MOPD
    trust-remote-code: true
    tensor-parallel-size: 2
    distributed-executor-backend: mp
    nnodes: &nodes 2
    moe-backend: marlin
    reasoning-parser: mimo
    tool-call-parser: mimo
    enable-auto-tool-choice: true
    async-scheduling: false # reported to corrupt speculative output
    generation-config: vllm # the checkpoint's own caps replies at 2048 tokens
    max-model-len: 300000
    max-num-seqs: 8
    gpu-memory-utilization: 0.85
    compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}
  speculative:
    method: dflash
    model: /models/XiaomiMiMo/MiMo-V2.6-Flash-MOPD/dflash
    num_speculative_tokens: 7
run:
  nodes: *nodes
  network: host
  devices: [/dev/infiniband]
  cap_add: [IPC_LOCK]
  ulimits: {memlock: "-1:-1"}
  mounts: [*weights]
  host_env: [VLLM_HOST_IP, NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME, NCCL_IB_HCA]
evidence:
  source: vllm-project/recipes and eugr/spark-vllm-docker
  note: Users report it working on GB10, with further patches of their own.
