# The target mi300x-gpt-oss, written by `vllm-images render`. Change its recipe, not this file.
#
# It starts:
#   vllm serve openai/gpt-oss-120b
#     --attention-backend ROCM_AITER_UNIFIED_ATTN
#     --block-size 64
#     --compilation-config '{"pass_config":{"fuse_rope_kvcache":true},"use_inductor_graph_partition":true}'
#     --enable-auto-tool-choice
#     --gpu-memory-utilization 0.95
#     --speculative-config '{"draft_tensor_parallel_size":1,"method":"eagle3","model":"nvidia/gpt-oss-120b-Eagle3-v3","num_speculative_tokens":7}'
#     --tensor-parallel-size 1
#     --tool-call-parser openai
# With --profile no-draft:
#   - --speculative-config '{"draft_tensor_parallel_size":1,"method":"eagle3","model":"nvidia/gpt-oss-120b-Eagle3-v3","num_speculative_tokens":7}'
FROM docker.io/vllm/vllm-openai-rocm:v0.36.0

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
    AMDGCN_USE_BUFFER_OPS="0" \
    HSA_NO_SCRATCH_RECLAIM="1" \
    VLLM_ROCM_QUICK_REDUCE_QUANTIZATION="INT4" \
    VLLM_ROCM_USE_AITER="1" \
    _IMAGE_ID="$PLAN_HASH/$BASE_DIGEST"
# These labels repeat the recipe for tools, such as `vllm-images run IMAGE`.
LABEL \
    org.opencontainers.image.authors="" \
    org.opencontainers.image.documentation="" \
    org.opencontainers.image.ref.name="" \
    org.opencontainers.image.url="" \
    org.opencontainers.image.vendor="" \
    org.opencontainers.image.version="" \
    org.opencontainers.image.title="mi300x-gpt-oss" \
    org.opencontainers.image.description="gpt-oss-120b with EAGLE3 on one AMD Instinct MI300X" \
    org.opencontainers.image.base.name="docker.io/vllm/vllm-openai-rocm:v0.36.0" \
    vllm-images.target="mi300x-gpt-oss" \
    vllm-images.command="[\"vllm\", \"serve\", \"openai/gpt-oss-120b\", \"--attention-backend\", \"ROCM_AITER_UNIFIED_ATTN\", \"--block-size\", \"64\", \"--compilation-config\", \"{\\\"pass_config\\\":{\\\"fuse_rope_kvcache\\\":true},\\\"use_inductor_graph_partition\\\":true}\", \"--enable-auto-tool-choice\", \"--gpu-memory-utilization\", \"0.95\", \"--speculative-config\", \"{\\\"draft_tensor_parallel_size\\\":1,\\\"method\\\":\\\"eagle3\\\",\\\"model\\\":\\\"nvidia/gpt-oss-120b-Eagle3-v3\\\",\\\"num_speculative_tokens\\\":7}\", \"--tensor-parallel-size\", \"1\", \"--tool-call-parser\", \"openai\"]" \
    vllm-images.recipe="4f6396b12a943a3be864023f35d0f62910c4ce996dfda6d5d0eabef0f8391a2d" \
    vllm-images.profiles="no-draft" \
    vllm-images.model="openai/gpt-oss-120b" \
    vllm-images.chip="mi300x" \
    vllm-images.run="{\"\":{\"accelerators\":1,\"chip\":\"mi300x\",\"devices\":[\"/dev/kfd\",\"/dev/dri\"],\"groups\":[\"video\"],\"ipc\":\"host\",\"resource\":\"amd.com/gpu\",\"security_opt\":[\"seccomp=unconfined\"]}}" \
    vllm-images.evidence="{\"hardware\":\"1x AMD MI300X\",\"note\":\"It calls this model verified on MI300X, but not with which release or draft.\",\"source\":\"vllm-project/recipes at 8959cf6\"}" \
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
