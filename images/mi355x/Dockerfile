# The target mi355x, written by `vllm-images render`. Change its recipe, not this file.
#
# It starts:
#   vllm serve MiniMaxAI/MiniMax-M3-MXFP8
#     --attention-backend TRITON_ATTN
#     --block-size 128
#     --enable-auto-tool-choice
#     --no-enable-prefix-caching
#     --kv-cache-dtype fp8
#     --language-model-only
#     --reasoning-parser minimax_m3
#     --speculative-config '{"method":"eagle3","model":"Inferact/MiniMax-M3-EAGLE3","num_speculative_tokens":3}'
#     --tensor-parallel-size 8
#     --tool-call-parser minimax_m3
# With --profile tp4:
#   - --tensor-parallel-size 8
#   + --tensor-parallel-size 4
# Its patches:
#   minimax-m3-amd-eagle3: MiniMax-M3 on ROCm fails to start with "Model does not support EAGLE3 interface".
FROM docker.io/vllm/vllm-openai-rocm:minimax-m3

COPY runtime/ /opt/vllm-images/
# A Dockerfile cannot read its base's USER. The builder passes it, and this fails if it is missed.
ARG BASE_USER=
RUN ["python3", "-ISB", "/opt/vllm-images/patch", "user"]
USER 0:0

COPY patches/ /opt/vllm-images/patches/
# This checks every patch, and writes only if all of them fit.
RUN ["python3", "-ISB", "/opt/vllm-images/patch", "apply", "minimax-m3-amd-eagle3"]

RUN ["python3", "-ISB", "/opt/vllm-images/patch", "confirm", "minimax-m3-amd-eagle3"]
USER ${BASE_USER}

# Settings come last, so that changing one repeats no step above.
COPY image.json config/ /opt/vllm-images/
ARG PLAN_HASH= BASE_DIGEST= VLLM_IMAGES_SOURCE= VLLM_IMAGES_REVISION= VLLM_IMAGES_CREATED= VLLM_IMAGES_VLLM= VLLM_IMAGES_VERSION=
ENV \
    VLLM_ENGINE_READY_TIMEOUT_S="3600" \
    VLLM_USE_BREAKABLE_CUDAGRAPH="0" \
    _IMAGE_ID="$PLAN_HASH/$BASE_DIGEST"
# These labels repeat the recipe for tools, such as `vllm-images run IMAGE`.
LABEL \
    org.opencontainers.image.authors="" \
    org.opencontainers.image.documentation="" \
    org.opencontainers.image.ref.name="" \
    org.opencontainers.image.url="" \
    org.opencontainers.image.vendor="" \
    org.opencontainers.image.version="" \
    org.opencontainers.image.title="mi355x" \
    org.opencontainers.image.description="MiniMax-M3 with EAGLE3 on AMD Instinct MI355X" \
    org.opencontainers.image.base.name="docker.io/vllm/vllm-openai-rocm:minimax-m3" \
    vllm-images.target="mi355x" \
    vllm-images.command="[\"vllm\", \"serve\", \"MiniMaxAI/MiniMax-M3-MXFP8\", \"--attention-backend\", \"TRITON_ATTN\", \"--block-size\", \"128\", \"--enable-auto-tool-choice\", \"--no-enable-prefix-caching\", \"--kv-cache-dtype\", \"fp8\", \"--language-model-only\", \"--reasoning-parser\", \"minimax_m3\", \"--speculative-config\", \"{\\\"method\\\":\\\"eagle3\\\",\\\"model\\\":\\\"Inferact/MiniMax-M3-EAGLE3\\\",\\\"num_speculative_tokens\\\":3}\", \"--tensor-parallel-size\", \"8\", \"--tool-call-parser\", \"minimax_m3\"]" \
    vllm-images.recipe="387aede39d3027654a030aa010612e29b99511ebbb6eb6b1e9a3154c5af5396a" \
    vllm-images.profiles="tp4" \
    vllm-images.model="MiniMaxAI/MiniMax-M3-MXFP8" \
    vllm-images.chip="mi355x" \
    vllm-images.run="{\"\":{\"accelerators\":8,\"chip\":\"mi355x\",\"devices\":[\"/dev/kfd\",\"/dev/dri\"],\"groups\":[\"video\"],\"ipc\":\"host\",\"resource\":\"amd.com/gpu\",\"security_opt\":[\"seccomp=unconfined\"]},\"tp4\":{\"accelerators\":4,\"chip\":\"mi355x\",\"devices\":[\"/dev/kfd\",\"/dev/dri\"],\"groups\":[\"video\"],\"ipc\":\"host\",\"resource\":\"amd.com/gpu\",\"security_opt\":[\"seccomp=unconfined\"]}}" \
    vllm-images.evidence="{\"hardware\":\"8x AMD MI355X\",\"note\":\"That project ran these settings on the hardware.\",\"source\":\"SemiAnalysisAI/InferenceX at 41c27c5b3\"}" \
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
