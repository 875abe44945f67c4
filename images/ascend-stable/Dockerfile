# The target ascend-stable, written by `vllm-images render`. Change its recipe, not this file.
#
# It starts:
#   vllm serve vllm-ascend/MiniMax-M2.7-w8a8-QuaRot
#     --additional-config '{"enable_cpu_binding":true,"enable_flashcomm1":true}'
#     --compilation-config '{"cudagraph_mode":"FULL_DECODE_ONLY"}'
#     --enable-auto-tool-choice
#     --enable-expert-parallel
#     --gpu-memory-utilization 0.85
#     --max-num-batched-tokens 32768
#     --max-num-seqs 32
#     --quantization ascend
#     --reasoning-parser minimax_m2_append_think
#     --speculative-config '{"method":"eagle3","model":"Eco-Tech/MiniMax-M2.7-eagle-model-short","num_speculative_tokens":3}'
#     --tensor-parallel-size 8
#     --tool-call-parser minimax_m2
#     --trust-remote-code
# Its patches:
#   minimax-m2-npu: On an NPU, MiniMax-M2's fp8 checkpoint fails validation, and graph capture lacks the AIV mode.
FROM quay.io/ascend/vllm-ascend:v0.23.0

COPY runtime/ /opt/vllm-images/
# A Dockerfile cannot read its base's USER. The builder passes it, and this fails if it is missed.
ARG BASE_USER=
RUN ["python3", "-ISB", "/opt/vllm-images/patch", "user"]
USER 0:0

COPY patches/ /opt/vllm-images/patches/
# This checks every patch, and writes only if all of them fit.
RUN ["python3", "-ISB", "/opt/vllm-images/patch", "apply", "minimax-m2-npu"]

RUN ["python3", "-ISB", "/opt/vllm-images/patch", "confirm", "minimax-m2-npu"]
USER ${BASE_USER}

# Settings come last, so that changing one repeats no step above.
COPY image.json config/ /opt/vllm-images/
ARG PLAN_HASH= BASE_DIGEST= VLLM_IMAGES_SOURCE= VLLM_IMAGES_REVISION= VLLM_IMAGES_CREATED= VLLM_IMAGES_VLLM= VLLM_IMAGES_VERSION=
ENV \
    HCCL_BUFFSIZE="512" \
    HCCL_INTRA_PCIE_ENABLE="1" \
    HCCL_INTRA_ROCE_ENABLE="0" \
    HCCL_OP_EXPANSION_MODE="AIV" \
    LD_LIBRARY_PATH_APPEND="/usr/local/lib" \
    LD_PRELOAD="/usr/lib/aarch64-linux-gnu/libjemalloc.so.2" \
    OMP_NUM_THREADS="1" \
    OMP_PROC_BIND="false" \
    PYTORCH_NPU_ALLOC_CONF="expandable_segments:True" \
    TASK_QUEUE_ENABLE="1" \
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
    org.opencontainers.image.title="ascend-stable" \
    org.opencontainers.image.description="MiniMax-M2.7 with EAGLE3 on Ascend A2, on a release that has the EAGLE3 fixes" \
    org.opencontainers.image.base.name="quay.io/ascend/vllm-ascend:v0.23.0" \
    vllm-images.target="ascend-stable" \
    vllm-images.command="[\"vllm\", \"serve\", \"vllm-ascend/MiniMax-M2.7-w8a8-QuaRot\", \"--additional-config\", \"{\\\"enable_cpu_binding\\\":true,\\\"enable_flashcomm1\\\":true}\", \"--compilation-config\", \"{\\\"cudagraph_mode\\\":\\\"FULL_DECODE_ONLY\\\"}\", \"--enable-auto-tool-choice\", \"--enable-expert-parallel\", \"--gpu-memory-utilization\", \"0.85\", \"--max-num-batched-tokens\", \"32768\", \"--max-num-seqs\", \"32\", \"--quantization\", \"ascend\", \"--reasoning-parser\", \"minimax_m2_append_think\", \"--speculative-config\", \"{\\\"method\\\":\\\"eagle3\\\",\\\"model\\\":\\\"Eco-Tech/MiniMax-M2.7-eagle-model-short\\\",\\\"num_speculative_tokens\\\":3}\", \"--tensor-parallel-size\", \"8\", \"--tool-call-parser\", \"minimax_m2\", \"--trust-remote-code\"]" \
    vllm-images.recipe="2e88bcc026914f0970d82eccd327f280d85c786e0c3d5ec99fa099e9602cc603" \
    vllm-images.profiles="" \
    vllm-images.model="vllm-ascend/MiniMax-M2.7-w8a8-QuaRot" \
    vllm-images.chip="ascend-a2" \
    vllm-images.run="{\"\":{\"accelerators\":8,\"chip\":\"ascend-a2\",\"devices\":[\"/dev/davinci{n}\",\"/dev/davinci_manager\",\"/dev/devmm_svm\",\"/dev/hisi_hdc\"],\"ipc\":\"host\",\"mounts\":[\"/usr/local/Ascend/driver\",\"/usr/local/dcmi\",\"/usr/local/bin/npu-smi\",\"/etc/ascend_install.info\"],\"network\":\"host\",\"resource\":\"huawei.com/Ascend910\"}}" \
    vllm-images.evidence="{\"hardware\":\"8x Ascend A2\",\"source\":\"vllm-ascend's MiniMax-M2 tutorial at v0.23.0\"}" \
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
