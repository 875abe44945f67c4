# The target spark-nemotron, written by `vllm-images render`. Change its recipe, not this file.
#
# It starts:
#   vllm serve nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4
#     --enable-auto-tool-choice
#     --enable-mamba-cache-stochastic-rounding
#     --enable-prefix-caching
#     --gpu-memory-utilization 0.7
#     --kv-cache-dtype fp8
#     --load-format fastsafetensors
#     --mamba-backend flashinfer
#     --mamba-cache-mode align
#     --mamba-cache-philox-rounds 5
#     --mamba-ssm-cache-dtype float16
#     --max-num-batched-tokens 16384
#     --moe-backend marlin
#     --reasoning-parser nemotron_v3
#     --speculative-config '{"method":"dspark","model":"nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4-DSpark","num_speculative_tokens":3}'
#     --tensor-parallel-size 1
#     --tool-call-parser qwen3_xml
# With --profile no-draft:
#   - --speculative-config '{"method":"dspark","model":"nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4-DSpark","num_speculative_tokens":3}'
FROM docker.io/vllm/vllm-openai:v0.27.1

COPY runtime/ /opt/vllm-images/
# A Dockerfile cannot read its base's USER. The builder passes it, and this fails if it is missed.
ARG BASE_USER=
RUN ["python3", "-ISB", "/opt/vllm-images/patch", "user"]
USER 0:0

# This checks every patch, and writes only if all of them fit.
RUN ["python3", "-ISB", "/opt/vllm-images/patch", "apply"]

RUN ["python3", "-ISB", "/opt/vllm-images/patch", "confirm"]
USER ${BASE_USER}

# Settings come last, so that changing one repeats no step above.
COPY image.json config/ /opt/vllm-images/
ARG PLAN_HASH= BASE_DIGEST= VLLM_IMAGES_SOURCE= VLLM_IMAGES_REVISION= VLLM_IMAGES_CREATED= VLLM_IMAGES_VLLM= VLLM_IMAGES_VERSION=
ENV \
    TORCH_CUDA_ARCH_LIST="12.1a" \
    _IMAGE_ID="$PLAN_HASH/$BASE_DIGEST"
# These labels repeat the recipe for tools, such as `vllm-images run IMAGE`.
LABEL \
    org.opencontainers.image.authors="" \
    org.opencontainers.image.documentation="" \
    org.opencontainers.image.ref.name="" \
    org.opencontainers.image.url="" \
    org.opencontainers.image.vendor="" \
    org.opencontainers.image.version="" \
    org.opencontainers.image.title="spark-nemotron" \
    org.opencontainers.image.description="Nemotron 3.5 Lightning with DSpark on one DGX Spark" \
    org.opencontainers.image.base.name="docker.io/vllm/vllm-openai:v0.27.1" \
    vllm-images.target="spark-nemotron" \
    vllm-images.command="[\"vllm\", \"serve\", \"nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4\", \"--enable-auto-tool-choice\", \"--enable-mamba-cache-stochastic-rounding\", \"--enable-prefix-caching\", \"--gpu-memory-utilization\", \"0.7\", \"--kv-cache-dtype\", \"fp8\", \"--load-format\", \"fastsafetensors\", \"--mamba-backend\", \"flashinfer\", \"--mamba-cache-mode\", \"align\", \"--mamba-cache-philox-rounds\", \"5\", \"--mamba-ssm-cache-dtype\", \"float16\", \"--max-num-batched-tokens\", \"16384\", \"--moe-backend\", \"marlin\", \"--reasoning-parser\", \"nemotron_v3\", \"--speculative-config\", \"{\\\"method\\\":\\\"dspark\\\",\\\"model\\\":\\\"nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4-DSpark\\\",\\\"num_speculative_tokens\\\":3}\", \"--tensor-parallel-size\", \"1\", \"--tool-call-parser\", \"qwen3_xml\"]" \
    vllm-images.recipe="1b31ca3de615ef690308cb98f78113115900f76b79e3a7b662e8ee55a8ed9d9f" \
    vllm-images.profiles="no-draft" \
    vllm-images.model="nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4" \
    vllm-images.chip="gb10" \
    vllm-images.run="{\"\":{\"accelerators\":1,\"chip\":\"gb10\",\"gpus\":true,\"ipc\":\"host\",\"resource\":\"nvidia.com/gpu\"}}" \
    vllm-images.evidence="{\"hardware\":\"1x DGX Spark\",\"note\":\"It calls this model verified on a Spark, and names this base.\",\"source\":\"vllm-project/recipes at 8959cf6\"}" \
    vllm-images.memory="{}" \
    vllm-images.packages="[]" \
    vllm-images.plan="$PLAN_HASH" \
    org.opencontainers.image.base.digest="$BASE_DIGEST" \
    org.opencontainers.image.source="$VLLM_IMAGES_SOURCE" \
    org.opencontainers.image.revision="$VLLM_IMAGES_REVISION" \
    org.opencontainers.image.created="$VLLM_IMAGES_CREATED" \
    vllm-images.vllm="$VLLM_IMAGES_VLLM" \
    vllm-images.version="$VLLM_IMAGES_VERSION"
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=10s --start-period=3600s --retries=3 CMD ["/opt/vllm-images/health"]
ENTRYPOINT ["/opt/vllm-images/serve"]
