"""Tell which accelerator a new recipe is for, and what it should say about it."""

import re
from typing import Any

from vllm_images.catalog.accelerator import Accelerator, named_by, of_devices
from vllm_images.catalog.parallelism import needed_on_each_node

BASES: dict[Accelerator, str] = {
    "cuda": "docker.io/vllm/vllm-openai:v0.35.0",
    "rocm": "docker.io/vllm/vllm-openai-rocm:v0.27.1",
    "npu": "quay.io/ascend/vllm-ascend:v0.23.0",
    "cpu": "docker.io/vllm/vllm-openai-cpu:v0.32.0-x86_64",
}
FRAGMENTS = {"rocm": "builtin:shared/rocm.yaml", "npu": "builtin:shared/ascend.yaml"}
_NVIDIA = {"gpus": True, "resource": "nvidia.com/gpu"}
# These match a variable's name, or a flag with its value. ROCm reads CUDA's variables too.
_SIGNS: dict[Accelerator, str] = {
    "rocm": r"(VLLM_ROCM|PYTORCH_(ROCM|HIP)|ROCM|ROCR|HIP|HSA|RCCL|AITER|MIOPEN)_\w+"
    r"|[\w-]+-backend=(?i:rocm_\w+|aiter\w*)",
    "npu": r"(VLLM_ASCEND|PYTORCH_NPU|ASCEND|HCCL)_\w+|quantization=ascend",
    "cpu": r"VLLM_CPU_(KVCACHE_SPACE|OMP_THREADS_BIND)",
}


def guess(values: dict[str, Any], base: str | None) -> tuple[Accelerator | None, list[str]]:
    """Return the accelerator, by the devices, the base and then the settings, and any notes."""
    run, args = values.get("run", {}), values["serve"].get("args", {})
    words = [*values.get("env", {}), *run.get("host_env", [])]
    words += [f"{name}={value}" for name, value in args.items()]
    signs = {kind: word for kind in _SIGNS for word in words if re.fullmatch(_SIGNS[kind], word)}
    kind = of_devices(run.get("devices", [])) or named_by(base or "")
    kind = kind or ("cuda" if run.get("gpus") else None)
    if not kind and len(signs) == 1:
        ((kind, word),) = signs.items()
        return kind, [f"going by {word}, the recipe is for {kind}"]
    if others := [word for each, word in signs.items() if each != kind]:
        cause = f"the recipe is for {kind}" if kind else "they belong to different accelerators"
        return kind, [f"check {' and '.join(others)}, as {cause}"]
    return kind, []


def host_keys(
    values: dict[str, Any], kind: Accelerator | None
) -> tuple[str | None, dict[str, Any]]:
    """Return the recipe's `extends` and `run`."""
    run, args = dict(values.get("run", {})), values["serve"].get("args", {})
    if "extends" in values:  # that fragment has described the host
        return values["extends"], run
    fragment = FRAGMENTS.get(kind or "")
    if fragment:  # Docker's --gpus may mean AMD's too
        run = {key: value for key, value in run.items() if key not in _NVIDIA}
    nodes = args.get("nnodes", 1)
    needed = needed_on_each_node(args, nodes) if isinstance(nodes, int) else None
    if needed and kind != "cpu" and (needed > 1 or fragment):
        run = {"accelerators": needed} | run
    return fragment, (_NVIDIA if kind == "cuda" else {}) | run
