# The target mi300x-qwen, written by `vllm-images render`. Change its recipe, not this file.
#
# It starts:
#   vllm serve Qwen/Qwen3.5-397B-A17B
#     --enable-auto-tool-choice
#     --mm-encoder-tp-mode data
#     --reasoning-parser qwen3
#     --speculative-config '{"method":"mtp","num_speculative_tokens":3}'
#     --tensor-parallel-size 8
#     --tool-call-parser qwen3_coder
#     --trust-remote-code
# With --profile no-draft:
#   - --speculative-config '{"method":"mtp","num_speculative_tokens":3}'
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
    _IMAGE_ID="$PLAN_HASH/$BASE_DIGEST"
# These labels repeat the recipe for tools, such as `vllm-images run IMAGE`.
LABEL \
    org.opencontainers.image.authors="" \
    org.opencontainers.image.documentation="" \
    org.opencontainers.image.ref.name="" \
    org.opencontainers.image.url="" \
    org.opencontainers.image.vendor="" \
    org.opencontainers.image.version="" \
    org.opencontainers.image.title="mi300x-qwen" \
    org.opencontainers.image.description="Qwen3.5-397B-A17B with MTP on AMD Instinct MI300X" \
    org.opencontainers.image.base.name="docker.io/vllm/vllm-openai-rocm:v0.36.0" \
    vllm-images.target="mi300x-qwen" \
    vllm-images.command="[\"vllm\", \"serve\", \"Qwen/Qwen3.5-397B-A17B\", \"--enable-auto-tool-choice\", \"--mm-encoder-tp-mode\", \"data\", \"--reasoning-parser\", \"qwen3\", \"--speculative-config\", \"{\\\"method\\\":\\\"mtp\\\",\\\"num_speculative_tokens\\\":3}\", \"--tensor-parallel-size\", \"8\", \"--tool-call-parser\", \"qwen3_coder\", \"--trust-remote-code\"]" \
    vllm-images.recipe="edea09997a86d5503b5f76fc96cbd321a4172b99ad66046b5f5fb24598f4553d" \
    vllm-images.profiles="no-draft" \
    vllm-images.model="Qwen/Qwen3.5-397B-A17B" \
    vllm-images.chip="mi300x" \
    vllm-images.run="{\"\":{\"accelerators\":8,\"chip\":\"mi300x\",\"devices\":[\"/dev/kfd\",\"/dev/dri\"],\"groups\":[\"video\"],\"ipc\":\"host\",\"resource\":\"amd.com/gpu\",\"security_opt\":[\"seccomp=unconfined\"]}}" \
    vllm-images.evidence="{\"hardware\":\"8x AMD MI300X\",\"note\":\"It calls this model verified on MI300X, but not with which release or draft.\",\"source\":\"vllm-project/recipes at 8959cf6\"}" \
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
