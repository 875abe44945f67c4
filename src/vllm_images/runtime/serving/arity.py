"""Tell how many values a flag of `vllm serve` takes, so that a word after them is the model.

These are the flags of vLLM 0.18.0 to 0.36.0, and `make test-vllm` holds them to its parser. Any
other flag keeps all its words, and vLLM itself then refuses one too many.
"""

WITHOUT_NEGATION = """
aggregate-engine-logging data-parallel-multi-port-external-lb disable-log-stats grpc headless
"""
_SWITCHES = """
aggregate-engine-logging allow-credentials allow-deprecated-quantization async-scheduling
calculate-kv-scales checkpoint-prepare-on-startup cohere-is-reasoning-model cudagraph-metrics
data-parallel-external-lb data-parallel-hybrid-lb data-parallel-multi-port-external-lb
dcp-q-replicate enforce-eager exclude-tools-when-tool-choice-none fail-on-environ-validation
fully-sharded-loras grpc headless help interleave-mm-strings jit-monitor-verbose kv-cache-metrics
kv-sharing-fast-prefill language-model-only log-error-stack long-prefill-token-threshold-adaptive
mm-device-do-normalize mm-encoder-fp8-scale-save-every-wrap mm-encoder-only monokernel numa-bind
ray-workers-use-nsight release-weight-page-cache return-sampling-mask return-tokens-as-token-ids
scheduler-reserve-full-isl shuffle-safetensors-files skip-mm-profiling skip-tokenizer-init
sleep-mode-offload-cudagraph specialize-active-lora swa-bounded-replay tokens-only trust-remote-code
trust-request-chat-template trust-request-mm-kwargs use-fp64-gumbel use-replayssm use-tqdm-on-load
"""
_ONE_VALUE = """
additional-config all2all-backend all2all-timeout-seconds allowed-headers allowed-local-media-path
allowed-methods allowed-origins anthropic-disabled-thinking-effort api-server-count
async-scheduling-depth attention-backend attention-config aux-output-config block-size
cache-aware-admission-threshold cache-aware-admission-window chat-template
chat-template-content-format code-revision cohere-format compilation-config config config-format
convert cp-kv-cache-interleave-size cpu-distributed-timeout-seconds cpu-offload-gb
custom-histogram-buckets data-parallel-address data-parallel-backend
data-parallel-coordinator-startup-timeout-seconds data-parallel-rank data-parallel-rpc-port
data-parallel-size data-parallel-size-local data-parallel-start-rank data-parallel-supervisor-port
dbo-decode-token-threshold dbo-prefill-token-threshold dbo-schedule dcp-comm-backend
dcp-kv-cache-interleave-size decode-context-parallel-size default-chat-template-kwargs
default-mm-loras device-ids device-memory-utilization diffusion-config
disable-access-log-for-endpoints distributed-executor-backend distributed-timeout-seconds
download-dir dp-supervisor-probe-failure-threshold dp-supervisor-probe-interval-s
dp-supervisor-probe-timeout-s dp-sync-interval dtype ec-events-config ec-manager-config
ec-transfer-config elastic-ep-max-dp-size encoder-cache-size endpoint-plugin-stop-timeout
engram-config eplb-config expert-placement-strategy fault-tolerance-config fingerprint-mode
fingerprint-value gdn-prefill-backend generation-config gpu-memory-utilization grpc-port
h11-max-header-count h11-max-incomplete-event-size headless-client-handshake-address hf-config-path
hf-overrides hf-token host io-processor-plugin ir-op-priority jit-monitor-mode kda-decode-backend
kda-prefill-backend kernel-config kv-cache-dtype kv-cache-memory-bytes kv-cache-metrics-sample
kv-events-config kv-offloading-backend kv-offloading-size kv-transfer-config limit-mm-per-prompt
linear-backend load-format log-config-file log-level logging-config logprobs-mode
long-prefill-token-threshold lora-dtype lora-split-k-reduction mamba-backend mamba-block-size
mamba-cache-dtype mamba-cache-mode mamba-cache-philox-rounds mamba-prefill-backend
mamba-ssm-cache-dtype mamba-ssu-algorithm master-addr master-port max-async-kv-loads-per-step
max-cpu-loras max-cudagraph-capture-size max-expert-lora-rank max-log-len max-logprobs
max-long-partial-prefills max-lora-cls-labels max-lora-rank max-loras max-model-len
max-num-active-seqs max-num-batched-tokens max-num-inflight-kv-loads max-num-partial-prefills
max-num-queued-reqs max-num-queued-tokens max-num-scheduled-tokens max-num-seqs
max-parallel-loading-workers max-tokenize-tokens media-io-kwargs middleware mm-encoder-attn-backend
mm-encoder-attn-dtype mm-encoder-fp8-scale-path mm-encoder-fp8-scale-save-margin
mm-encoder-fp8-scale-save-path mm-encoder-tp-mode mm-hasher-algorithm mm-ipc-gpu-memory-gb
mm-processor-cache-gb mm-processor-cache-type mm-processor-device mm-processor-kwargs
mm-shm-cache-buffer-name mm-shm-cache-max-object-size-mb mm-tensor-ipc mm-tensor-refs-config model
model-class-overrides model-impl model-loader-extra-config model-share-config moe-backend nnodes
node-rank num-gpu-blocks-override offload-backend offload-group-size offload-num-in-group
offload-prefetch-step optimization-level otlp-traces-endpoint override-attention-dtype
override-generation-config per-request-spec-decode-metrics performance-mode pipeline-parallel-size
pooler-config port pp-microbatch-min-tokens prefill-context-parallel-size prefill-hold-max-wait
prefill-hold-ttft-weight prefill-schedule-interval prefix-cache-retention-interval
prefix-caching-hash-algo prefix-match-unit profiler-config pt-load-map-location quantization
quantization-config reasoning-config reasoning-effort-map reasoning-parser reasoning-parser-plugin
renderer-num-workers replayssm-buffer-len response-role revision root-path runner
safetensors-load-strategy safetensors-prefetch-block-size safetensors-prefetch-num-threads
scheduler-cls scheduling-policy seed show-hidden-metrics-for-version shutdown-timeout
sleep-mode-backend sparse-indexer-topk-backend spec-method spec-model spec-tokens speculative-config
sse-keep-alive-interval ssl-ca-certs ssl-cert-reqs ssl-certfile ssl-ciphers ssl-keyfile
stream-interval structured-outputs-config tensor-parallel-size tokenizer tokenizer-mode
tokenizer-revision tool-call-parser tool-parser-plugin tool-server tool-strict-level ubatch-size uds
uvicorn-log-level video-pruning-method video-pruning-rate watchdog-config watermark watermark-config
weight-transfer-config worker-cls worker-extension-cls
"""
KNOWN = frozenset(f"{_SWITCHES} {_ONE_VALUE}".split())


def arity(name: str) -> int | None:
    """Return 0 or 1, or None for a flag that takes a list or is not known."""
    if name in _ONE_VALUE.split():
        return 1
    is_switch = name.startswith(("no-", "enable-", "disable-")) or name in _SWITCHES.split()
    return 0 if is_switch else None
