"""These tables hold all that depends on the kind of accelerator, or on the chip."""

from typing import NamedTuple


class Accelerator(NamedTuple):
    kind: str  # as vLLM names its platform

    # What shows that a recipe, a base or a machine has it
    base_words: str = ""  # matches a word in an image's name
    settings: str = ""  # matches a variable's name, or FLAG=VALUE
    vendor: str = ""  # of its Kubernetes resources
    device: str = ""  # how the paths of its device files start
    toolkits: tuple[str, ...] = ()  # folders in an image
    homes: tuple[str, ...] = ()  # the variables that name its toolkit's folder
    tools: tuple[str, ...] = ()  # programs that scripts ask about it

    # What a new recipe gets
    base: str = ""
    fragment: str = ""
    examples: str = ""  # where that base has vLLM's, such as the chat templates
    is_arm: bool = False  # the fragment's platform is arm64

    # How it is passed to a container
    resource: str = ""  # empty where that depends on the chip
    gpus_need: tuple[str, ...] = ()  # `run.gpus` passes it, on a host with one of these files
    visible: tuple[str, ...] = ()  # the variables in which a scheduler names a job's devices
    is_renumbered: bool = False  # a container counts the devices that it has from 0
    apptainer: str = (
        ""  # the option that brings in the host's driver. ROCm's would hide the image's
    )
    gres: str = ""  # Slurm's name for it, unless it counts as a GPU

    # How vLLM runs on it
    platform_class: str = ""  # in vllm.platforms.KIND
    is_cuda_alike: bool = False
    plugin: str = ""  # the distribution that has its platform, if vLLM does not
    no_driver: str = ""  # matches the errors of a container that lacks its driver
    build: str = ""  # matches the local version of a torch or a vLLM that was built for it
    kernels: str = ""  # a library of them, which no other vendor's image has


class Chip(NamedTuple):
    name: str
    kind: str  # of accelerator
    product: str  # as its driver names it
    gib: float  # of memory, as public logs of torch and vLLM give it
    signs: str  # matches a word in an image's name or a setting that only this chip has
    architecture: str = ""
    capability: tuple[int, int] = (0, 0)
    compute_units: int = 0
    pci_id: str = ""
    virtual_pci_id: str = ""  # of a virtual function, as a cloud's machines have
    platform: str = ""  # if all its hosts have the same
    shares_memory: bool = False  # with the host
    has_mx: bool = False  # kernels for the microscaling types, such as MXFP4
    per_node: int = 8
    fragment: str = ""  # for a new recipe, in place of its accelerator's
    tag_suffix: str = ""  # of its accelerator's usual base

    @property
    def memory(self) -> int:
        return int(self.gib * (1 << 30))


_TABLE = (
    Accelerator(
        "rocm",
        base_words=r"rocm[0-9]*",
        # ROCm reads CUDA's variables too, so those show nothing.
        settings=r"(VLLM_ROCM|PYTORCH_(ROCM|HIP)|ROCM|ROCR|HIP|HSA|RCCL|AITER|MIOPEN)_\w+"
        r"|[\w-]+-backend=(?i:rocm_\w+|aiter\w*)",
        vendor="amd.com",
        device="/dev/kfd",
        toolkits=("/opt/rocm",),
        homes=("ROCM_PATH", "ROCM_HOME", "HIP_PATH"),
        examples="/app/vllm/examples",
        tools=("rocm-smi", "amd-smi", "rocminfo", "rocm_agent_enumerator"),
        base="docker.io/vllm/vllm-openai-rocm:v0.27.1",
        fragment="builtin:shared/rocm.yaml",
        resource="amd.com/gpu",
        visible=("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
        platform_class="RocmPlatform",
        is_cuda_alike=True,
        no_driver="No HIP GPUs are available",
        build=r"rocm[\d.]*",
        kernels="aiter",
    ),
    Accelerator(
        "npu",
        base_words="ascend|npu",
        settings=r"(VLLM_ASCEND|PYTORCH_NPU|ASCEND|HCCL)_\w+|quantization=ascend",
        vendor="huawei.com",
        device="/dev/davinci",
        toolkits=("/usr/local/Ascend",),
        homes=("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"),
        examples="/vllm-workspace/vllm/examples",
        tools=("npu-smi",),
        base="quay.io/ascend/vllm-ascend:v0.23.0",
        fragment="builtin:shared/ascend.yaml",
        is_arm=True,
        visible=("ASCEND_RT_VISIBLE_DEVICES",),
        is_renumbered=True,
        gres="npu",
        plugin="vllm-ascend",
        no_driver=r"\blib(ascend_hal|drvdsmi_host|dcmi)\.so[.\d]*: cannot open"
        "|Failed to load the backend extension: torch_npu|call acl api failed",
    ),
    Accelerator(
        "cpu",
        base_words="cpu",
        settings="VLLM_CPU_(KVCACHE_SPACE|OMP_THREADS_BIND)",
        base="docker.io/vllm/vllm-openai-cpu:v0.32.0-x86_64",
        platform_class="CpuPlatform",
        build="cpu",
    ),
    Accelerator(
        "cuda",
        base_words="cuda[0-9]*|cu[0-9]{3}|nvidia",
        vendor="nvidia.com",
        device="/dev/nvidia",
        toolkits=("/usr/local/cuda",),
        homes=("CUDA_HOME", "CUDA_PATH"),
        examples="/vllm-workspace/examples",
        tools=("nvidia-smi",),
        base="docker.io/vllm/vllm-openai:v0.35.0",
        resource="nvidia.com/gpu",
        # WSL2 has only /dev/dxg, and a headless machine makes its devices when a GPU is first used.
        gpus_need=("/dev/nvidiactl", "/dev/dxg", "/proc/driver/nvidia/version"),
        visible=("CUDA_VISIBLE_DEVICES",),
        apptainer="--nv",
        platform_class="NvmlCudaPlatform",
        is_cuda_alike=True,
        no_driver=r"\blib(cuda|nvidia-ml)\.so[.\d]*: cannot open|Found no NVIDIA driver"
        "|No CUDA GPUs are available",
        build=r"cu\d+",
        kernels="flashinfer",
    ),
    # Intel's are known only so that a captured script sees no other vendor's tools on their bases.
    Accelerator(
        "xpu", toolkits=("/opt/intel/oneapi", "/opt/habanalabs"), tools=("xpu-smi", "hl-smi")
    ),
)
ACCELERATORS = {each.kind: each for each in _TABLE}  # the first that a sign matches wins
CUDA, CPU, NPU = ACCELERATORS["cuda"], ACCELERATORS["cpu"], ACCELERATORS["npu"]
CUDA_ALIKE = [each.kind for each in _TABLE if each.is_cuda_alike]
UNKNOWN = Accelerator("")

_CHIPS = (
    Chip(
        "mi300x",
        "rocm",
        "AMD Instinct MI300X",
        191.98,
        "mi300x",
        "gfx942",
        (9, 4),
        304,
        "0x74a1",
        "0x74b5",
    ),
    Chip(
        "mi325x",
        "rocm",
        "AMD Instinct MI325X",
        255.98,
        "mi325x",
        "gfx942",
        (9, 4),
        304,
        "0x74a5",
        "0x74b9",
    ),
    Chip(
        "mi355x",
        "rocm",
        "AMD Instinct MI355X",
        287.98,
        "mi355x?|gfx950",
        "gfx950",
        (9, 5),
        256,
        "0x75a3",
        "0x75b3",
        has_mx=True,
    ),
    Chip("h100", "cuda", "NVIDIA H100 80GB HBM3", 79.19, "h100", "sm_90", (9, 0), 132),
    Chip("h200", "cuda", "NVIDIA H200", 139.81, "h200", "sm_90", (9, 0), 132),
    Chip("b200", "cuda", "NVIDIA B200", 178.36, "b200", "sm_100", (10, 0), 148),
    Chip(
        "gb10",
        "cuda",
        "NVIDIA GB10",
        121.69,
        r"gb10|spark|sm_?121a?|12\.1a",
        "sm_121",
        (12, 1),
        48,
        platform="linux/arm64",
        shares_memory=True,
        per_node=1,
        fragment="builtin:shared/dgx-spark.yaml",
        tag_suffix="-aarch64",
    ),
    Chip("ascend-a2", "npu", "Ascend910B3", 60.96, "a2|(ascend)?910b[1-4]?", pci_id="0xd802"),
    Chip(
        "ascend-a3",
        "npu",
        "Ascend910_9391",
        61.28,
        "a3|(ascend)?910c|ascend910_93[0-9]*",
        pci_id="0xd803",
        per_node=16,
        tag_suffix="-a3",
    ),
)
CHIPS = {each.name: each for each in _CHIPS}
