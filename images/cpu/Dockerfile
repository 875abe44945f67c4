# The target cpu, written by `vllm-images render`. Change its recipe, not this file.
#
# It starts:
#   vllm serve HuggingFaceTB/SmolLM2-135M-Instruct
#     --dtype float32
#     --enforce-eager
#     --max-model-len 512
#     --speculative-config '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":3}'
# With --profile draft-2:
#   - --speculative-config '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":3}'
#   + --speculative-config '{"method":"ngram","num_speculative_tokens":2,"prompt_lookup_max":3}'
# With --profile draft-6:
#   - --speculative-config '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":3}'
#   + --speculative-config '{"method":"ngram","num_speculative_tokens":6,"prompt_lookup_max":3}'
# With --profile no-draft:
#   - --speculative-config '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":3}'
FROM docker.io/vllm/vllm-openai-cpu:v0.32.0-x86_64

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
    VLLM_CPU_KVCACHE_SPACE="1" \
    VLLM_CPU_OMP_THREADS_BIND="nobind" \
    _IMAGE_ID="$PLAN_HASH/$BASE_DIGEST"
# These labels repeat the recipe for tools, such as `vllm-images run IMAGE`.
LABEL \
    org.opencontainers.image.authors="" \
    org.opencontainers.image.documentation="" \
    org.opencontainers.image.ref.name="" \
    org.opencontainers.image.url="" \
    org.opencontainers.image.vendor="" \
    org.opencontainers.image.version="" \
    org.opencontainers.image.title="cpu" \
    org.opencontainers.image.description="SmolLM2 with n-gram speculation on any x86-64 CPU" \
    org.opencontainers.image.base.name="docker.io/vllm/vllm-openai-cpu:v0.32.0-x86_64" \
    vllm-images.target="cpu" \
    vllm-images.command="[\"vllm\", \"serve\", \"HuggingFaceTB/SmolLM2-135M-Instruct\", \"--dtype\", \"float32\", \"--enforce-eager\", \"--max-model-len\", \"512\", \"--speculative-config\", \"{\\\"method\\\":\\\"ngram\\\",\\\"num_speculative_tokens\\\":3,\\\"prompt_lookup_max\\\":3}\"]" \
    vllm-images.recipe="4cd9c66ef6e4ca7dc4a86fe3a8f6a2aa408ad47412fa22303fdd6eafdca9cf7d" \
    vllm-images.profiles="no-draft,draft-2,draft-6" \
    vllm-images.model="HuggingFaceTB/SmolLM2-135M-Instruct" \
    vllm-images.chip="" \
    vllm-images.run="{\"\":{\"shm_size\":\"2g\"}}" \
    vllm-images.evidence="{\"hardware\":\"x86-64 CPU\",\"note\":\"It serves there on a stand-in base with a community CPU build, not on this base.\",\"source\":\"this project's `make test-vllm`\"}" \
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
