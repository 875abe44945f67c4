# The target spark-yue2, written by `vllm-images render`. Change its recipe, not this file.
#
# It starts:
#   yue2 generate
#     --backend vllm
# Its patches:
#   yue2-ar-checkpoint: YuE2 always derives its own checkpoint, so a quantised one in YUE2_AR_CHECKPOINT cannot serve.
FROM docker.io/vllm/vllm-openai:v0.19.0-aarch64-cu130

COPY runtime/ /opt/vllm-images/
# A Dockerfile cannot read its base's USER. The builder passes it, and this fails if it is missed.
ARG BASE_USER=
RUN ["python3", "-ISB", "/opt/vllm-images/patch", "user"]
USER 0:0

# Adds "https://github.com/multimodal-art-projection/YuE/releases/download/yue2-v0.1.6/yue2_infer-0.1.6-py3-none-any.whl"
# Adds "transformers==4.57.6"
# Adds "huggingface-hub==0.36.2"
# Adds "safetensors==0.7.0"
# Adds "tiktoken==0.12.0"
# Adds "numpy==2.2.6"
# Adds "soundfile==0.13.1"
# Adds "accelerate==1.13.0"
COPY install/ /opt/vllm-images/install/
RUN ["python3", "-ISB", "/opt/vllm-images/patch", "install"]

COPY patches/ /opt/vllm-images/patches/
# This checks every patch, and writes only if all of them fit.
RUN ["python3", "-ISB", "/opt/vllm-images/patch", "apply", "yue2-ar-checkpoint"]

RUN ["python3", "-ISB", "/opt/vllm-images/patch", "confirm", "yue2-ar-checkpoint"]
USER ${BASE_USER}

# Settings come last, so that changing one repeats no step above.
COPY image.json /opt/vllm-images/image.json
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
    org.opencontainers.image.title="spark-yue2" \
    org.opencontainers.image.description="YuE2 music generation on DGX Spark, with a checkpoint of your choice such as NVFP4" \
    org.opencontainers.image.base.name="docker.io/vllm/vllm-openai:v0.19.0-aarch64-cu130" \
    vllm-images.target="spark-yue2" \
    vllm-images.command="[\"yue2\", \"generate\", \"--backend\", \"vllm\"]" \
    vllm-images.recipe="26c74d96dbce840c5fd0eee2caa56ebab15e5f9fa74602194b943c20ff263331" \
    vllm-images.profiles="" \
    vllm-images.model="" \
    vllm-images.chip="gb10" \
    vllm-images.run="{\"\":{\"accelerators\":1,\"chip\":\"gb10\",\"gpus\":true,\"host_env\":[\"YUE2_AR_CHECKPOINT\"],\"ipc\":\"host\",\"resource\":\"nvidia.com/gpu\"}}" \
    vllm-images.evidence="{\"hardware\":\"1x DGX Spark\",\"note\":\"No report from a Spark was found. The weights are reported to be non-commercial.\",\"source\":\"multimodal-art-projection/YuE, yue2-infer 0.1.6\"}" \
    vllm-images.memory="{}" \
    vllm-images.packages="[\"https://github.com/multimodal-art-projection/YuE/releases/download/yue2-v0.1.6/yue2_infer-0.1.6-py3-none-any.whl\",\"transformers==4.57.6\",\"huggingface-hub==0.36.2\",\"safetensors==0.7.0\",\"tiktoken==0.12.0\",\"numpy==2.2.6\",\"soundfile==0.13.1\",\"accelerate==1.13.0\"]" \
    vllm-images.plan="$PLAN_HASH" \
    org.opencontainers.image.base.digest="$BASE_DIGEST" \
    org.opencontainers.image.source="$VLLM_IMAGES_SOURCE" \
    org.opencontainers.image.revision="$VLLM_IMAGES_REVISION" \
    org.opencontainers.image.created="$VLLM_IMAGES_CREATED" \
    vllm-images.vllm="$VLLM_IMAGES_VLLM" \
    vllm-images.version="$VLLM_IMAGES_VERSION"
HEALTHCHECK NONE
ENTRYPOINT ["/opt/vllm-images/serve"]
