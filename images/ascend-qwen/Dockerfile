# The target ascend-qwen, written by `vllm-images render`. Change its recipe, not this file.
#
# It starts:
#   vllm serve Eco-Tech/Qwen3.6-27B-w8a8
#     --additional-config '{"enable_cpu_binding":true}'
#     --compilation-config '{"cudagraph_mode":"FULL_DECODE_ONLY"}'
#     --no-enable-prefix-caching
#     --gpu-memory-utilization 0.9
#     --max-model-len 262144
#     --max-num-batched-tokens 16384
#     --max-num-seqs 32
#     --quantization ascend
#     --speculative-config '{"enforce_eager":true,"method":"qwen3_5_mtp","num_speculative_tokens":3}'
#     --tensor-parallel-size 2
#     --trust-remote-code
# With --profile no-draft:
#   - --speculative-config '{"enforce_eager":true,"method":"qwen3_5_mtp","num_speculative_tokens":3}'
FROM quay.io/ascend/vllm-ascend:v0.23.0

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
    HCCL_BUFFSIZE="512" \
    LD_LIBRARY_PATH_APPEND="/usr/local/lib" \
    LD_PRELOAD="/usr/lib/aarch64-linux-gnu/libjemalloc.so.2" \
    PYTORCH_NPU_ALLOC_CONF="expandable_segments:True" \
    VLLM_USE_MODELSCOPE="true" \
    _IMAGE_ID="$PLAN_HASH/$BASE_DIGEST"
# These labels repeat the recipe for tools, such as `vllm-images run IMAGE`.
LABEL \
    org.opencontainers.image.authors="" \
    org.opencontainers.image.documentation="" \
    org.opencontainers.image.ref.name="" \
    org.opencontainers.image.url="" \
    org.opencontainers.image.vendor="" \
    org.opencontainers.image.version="" \
    org.opencontainers.image.title="ascend-qwen" \
    org.opencontainers.image.description="Qwen3.6-27B with MTP on two Ascend A2 devices" \
    org.opencontainers.image.base.name="quay.io/ascend/vllm-ascend:v0.23.0" \
    vllm-images.target="ascend-qwen" \
    vllm-images.command="[\"vllm\", \"serve\", \"Eco-Tech/Qwen3.6-27B-w8a8\", \"--additional-config\", \"{\\\"enable_cpu_binding\\\":true}\", \"--compilation-config\", \"{\\\"cudagraph_mode\\\":\\\"FULL_DECODE_ONLY\\\"}\", \"--no-enable-prefix-caching\", \"--gpu-memory-utilization\", \"0.9\", \"--max-model-len\", \"262144\", \"--max-num-batched-tokens\", \"16384\", \"--max-num-seqs\", \"32\", \"--quantization\", \"ascend\", \"--speculative-config\", \"{\\\"enforce_eager\\\":true,\\\"method\\\":\\\"qwen3_5_mtp\\\",\\\"num_speculative_tokens\\\":3}\", \"--tensor-parallel-size\", \"2\", \"--trust-remote-code\"]" \
    vllm-images.recipe="9e15f525ac0d4706cba179f1e0c45c811ced349d00a08fe63efad5c07de8b87e" \
    vllm-images.profiles="no-draft" \
    vllm-images.model="Eco-Tech/Qwen3.6-27B-w8a8" \
    vllm-images.chip="ascend-a2" \
    vllm-images.run="{\"\":{\"accelerators\":2,\"chip\":\"ascend-a2\",\"devices\":[\"/dev/davinci{n}\",\"/dev/davinci_manager\",\"/dev/devmm_svm\",\"/dev/hisi_hdc\"],\"ipc\":\"host\",\"mounts\":[\"/usr/local/Ascend/driver\",\"/usr/local/dcmi\",\"/usr/local/bin/npu-smi\",\"/etc/ascend_install.info\"],\"network\":\"host\",\"resource\":\"huawei.com/Ascend910\"}}" \
    vllm-images.evidence="{\"hardware\":\"2x Ascend A2\",\"note\":\"It asks for vllm-ascend 0.18.0rc1 or later.\",\"source\":\"vllm-ascend's Qwen3.6-27B tutorial at 0094d776d\"}" \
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
