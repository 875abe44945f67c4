# The target spark-stable, written by `vllm-images render`. Change its recipe, not this file.
#
# It starts:
#   vllm serve XiaomiMiMo/MiMo-V2.6-Flash-MOPD
#     --no-async-scheduling
#     --compilation-config '{"cudagraph_mode":"FULL_DECODE_ONLY"}'
#     --distributed-executor-backend mp
#     --enable-auto-tool-choice
#     --generation-config vllm
#     --gpu-memory-utilization 0.85
#     --max-model-len 300000
#     --max-num-seqs 8
#     --moe-backend marlin
#     --nnodes 2
#     --reasoning-parser mimo
#     --speculative-config '{"method":"dflash","num_speculative_tokens":7,"subfolder":"dflash"}'
#     --tensor-parallel-size 2
#     --tool-call-parser mimo
#     --trust-remote-code
FROM docker.io/vllm/vllm-openai:v0.35.0-aarch64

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
    NCCL_CUMEM_ENABLE="0" \
    NCCL_IGNORE_CPU_AFFINITY="1" \
    NCCL_NVLS_ENABLE="0" \
    PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True" \
    TORCH_CUDA_ARCH_LIST="12.1a" \
    VLLM_ENGINE_READY_TIMEOUT_S="3600" \
    VLLM_USE_DEEP_GEMM="0" \
    _IMAGE_ID="$PLAN_HASH/$BASE_DIGEST"
# These labels repeat the recipe for tools, such as `vllm-images run IMAGE`.
LABEL \
    org.opencontainers.image.authors="" \
    org.opencontainers.image.documentation="" \
    org.opencontainers.image.ref.name="" \
    org.opencontainers.image.url="" \
    org.opencontainers.image.vendor="" \
    org.opencontainers.image.version="" \
    org.opencontainers.image.title="spark-stable" \
    org.opencontainers.image.description="MiMo-V2.6-Flash with DFlash on two DGX Sparks, on a vLLM release" \
    org.opencontainers.image.base.name="docker.io/vllm/vllm-openai:v0.35.0-aarch64" \
    vllm-images.target="spark-stable" \
    vllm-images.command="[\"vllm\", \"serve\", \"XiaomiMiMo/MiMo-V2.6-Flash-MOPD\", \"--no-async-scheduling\", \"--compilation-config\", \"{\\\"cudagraph_mode\\\":\\\"FULL_DECODE_ONLY\\\"}\", \"--distributed-executor-backend\", \"mp\", \"--enable-auto-tool-choice\", \"--generation-config\", \"vllm\", \"--gpu-memory-utilization\", \"0.85\", \"--max-model-len\", \"300000\", \"--max-num-seqs\", \"8\", \"--moe-backend\", \"marlin\", \"--nnodes\", \"2\", \"--reasoning-parser\", \"mimo\", \"--speculative-config\", \"{\\\"method\\\":\\\"dflash\\\",\\\"num_speculative_tokens\\\":7,\\\"subfolder\\\":\\\"dflash\\\"}\", \"--tensor-parallel-size\", \"2\", \"--tool-call-parser\", \"mimo\", \"--trust-remote-code\"]" \
    vllm-images.recipe="8921375cec8b5707e2f8f7d72b2e8ec6d17e0625788bfcd0cdff6ba3fb8242c2" \
    vllm-images.profiles="" \
    vllm-images.model="XiaomiMiMo/MiMo-V2.6-Flash-MOPD" \
    vllm-images.chip="gb10" \
    vllm-images.run="{\"\":{\"accelerators\":1,\"cap_add\":[\"IPC_LOCK\"],\"chip\":\"gb10\",\"devices\":[\"/dev/infiniband\"],\"gpus\":true,\"host_env\":[\"VLLM_HOST_IP\",\"NCCL_SOCKET_IFNAME\",\"GLOO_SOCKET_IFNAME\",\"NCCL_IB_HCA\"],\"ipc\":\"host\",\"network\":\"host\",\"nodes\":2,\"resource\":\"nvidia.com/gpu\",\"ulimits\":{\"memlock\":\"-1:-1\"}}}" \
    vllm-images.evidence="{\"hardware\":\"2x DGX Spark\",\"note\":\"The release has the fixes, by its source. No report from a Spark was found.\",\"source\":\"vllm-project/recipes and eugr/spark-vllm-docker\"}" \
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
