"""Answer what torch, vLLM and Triton ask about the device, as the recipe's chip would.

No rule of vLLM's is touched here: it finds its platform by itself, and applies all its checks.
"""

import os
import re
import sys
import tempfile
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from ...accelerators import ACCELERATORS, CUDA, Chip
from .blame import NotTried
from .imports import ONCE_LOADED

_ON_THE_HOST = 64  # devices, so that a variable may choose any of them
_HOST_MEMORY = 2 << 40  # this machine's says nothing of the server's


def with_empty_driver(env: dict[str, str]) -> dict[str, str]:
    """Let vLLM's compiled operators load, in a process that starts with these variables.

    They need some library of the driver's name, and call it only to run a kernel.
    """
    folder = tempfile.mkdtemp()
    libc = re.findall(r"/\S+/libc[.-]\S*so\S*", Path("/proc/self/maps").read_text())
    for path in libc[:1]:
        os.symlink(path, f"{folder}/libcuda.so.1")
    return env | {"LD_LIBRARY_PATH": ":".join(filter(None, (env.get("LD_LIBRARY_PATH"), folder)))}


def pose_as_roomy_host() -> None:
    """The CPU's worker refuses a share of the memory that is not free here and now."""
    room = SimpleNamespace(total_memory=_HOST_MEMORY, available_memory=_HOST_MEMORY)
    vars(import_module("vllm.v1.worker.cpu_worker"))["get_memory_node_info"] = lambda *_: room


def pose_as(chip: Chip, count: int, folder: Path) -> None:
    """Call this before vLLM's platform is first used."""
    sys.setdlopenflags(os.RTLD_LAZY)
    named = (os.environ.get(name) for name in (*ACCELERATORS[chip.kind].visible, *CUDA.visible))
    count = min([count, *(len(each.split(",")) for each in named if each)])
    _torch(chip, count)
    _amd(chip, folder) if chip.kind == "rocm" else _nvidia(chip)
    if find_spec("triton"):
        _triton(chip)
    psutil: Any = import_module("psutil")
    size = chip.memory if chip.shares_memory else _HOST_MEMORY
    memory = psutil.virtual_memory()._replace(total=size, available=size, free=size)
    psutil.virtual_memory = lambda: memory


def _torch(chip: Chip, count: int) -> None:
    torch, is_amd = import_module("torch"), chip.kind == "rocm"
    properties = SimpleNamespace(
        name=chip.product,
        gcnArchName=chip.architecture,
        major=chip.capability[0],
        minor=chip.capability[1],
        total_memory=chip.memory,
        multi_processor_count=chip.compute_units,
        is_integrated=chip.shares_memory,
        warp_size=64 if is_amd else 32,
        # Kernels are only tuned by these.
        L2_cache_size=24 << 20,
        shared_memory_per_block_optin=(99 if chip.shares_memory else 227) << 10,
        shared_memory_per_multiprocessor=(100 if chip.shares_memory else 228) << 10,
        max_threads_per_multi_processor=1536 if chip.shares_memory else 2048,
    )
    answers: dict[str, Any] = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "get_device_properties": properties,
        "get_device_capability": chip.capability,
        "get_device_name": chip.product,
        "memory_stats": {},
        **dict.fromkeys(("device_count", "_device_count_nvml", "_device_count_amdsmi"), count),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), (chip.memory, chip.memory)),
        **dict.fromkeys(("current_device", "current_device_index"), 0),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
        **dict.fromkeys(("set_device", "set_device_index", "set_stream", "synchronize")),
        **dict.fromkeys(("empty_cache", "reset_peak_memory_stats")),
    }
    for module in (torch.cuda, torch.accelerator):
        _answer(module, {name: each for name, each in answers.items() if hasattr(module, name)})

    def start_driver() -> None:
        raise NotTried("it needs a real GPU or NPU")

    vars(torch.cuda)["_lazy_init"] = start_driver


def _nvidia(chip: Chip) -> None:
    # Or vLLM asks NVIDIA's server for kernels, and drops FlashInfer when there is no network.
    os.environ["VLLM_HAS_FLASHINFER_CUBIN"] = "1"
    answers = {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlDeviceGetCount": _ON_THE_HOST,
        "nvmlDeviceGetHandleByIndex": 0,
        "nvmlDeviceGetCudaComputeCapability": chip.capability,
        "nvmlDeviceGetName": chip.product,
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(total=chip.memory),
    }
    ONCE_LOADED["vllm.third_party.pynvml"] = lambda library: _answer(library, answers)


class _AmdSmi(ModuleType):
    """vLLM imports more of this library's names than a start uses."""

    AmdSmiException = OSError
    AmdSmiMemoryType = SimpleNamespace(VRAM=0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)

        def unanswered(*_: object) -> None:
            raise NotTried(f"it needs a real GPU or NPU, for {name}")

        return unanswered


def _amd(chip: Chip, folder: Path) -> None:
    library = sys.modules["amdsmi"] = _AmdSmi("amdsmi")
    library.__spec__ = ModuleSpec("amdsmi", None)
    asic = {"target_graphics_version": chip.architecture, "device_id": chip.pci_id}
    answers = {
        "amdsmi_init": None,
        "amdsmi_shut_down": None,
        "amdsmi_get_processor_handles": list(range(_ON_THE_HOST)),
        "amdsmi_get_gpu_asic_info": asic | {"market_name": chip.product},
        "amdsmi_get_gpu_memory_total": chip.memory,
    }
    _answer(library, answers)
    # AITER goes by these.
    os.environ.update(GPU_ARCHS=chip.architecture, CU_NUM=str(chip.compute_units))
    (folder / "rocminfo").write_text(f"#!/bin/sh\necho '  Name: {chip.architecture}'\n")
    (folder / "rocminfo").chmod(0o755)
    os.environ["PATH"] = f"{folder}:{os.environ.get('PATH', os.defpath)}"


def _triton(chip: Chip) -> None:
    """vLLM switches Triton off unless exactly one of its drivers is active."""
    triton, is_amd = import_module("triton"), chip.kind == "rocm"
    for vendor, backend in import_module("triton.backends").backends.items():
        is_ours = vendor == ("amd" if is_amd else "nvidia")
        backend.driver.is_active = staticmethod(lambda answer=is_ours: answer)
    major, minor = chip.capability
    traits = ("hip", chip.architecture, 64) if is_amd else ("cuda", major * 10 + minor, 32)
    target = import_module("triton.backends.compiler").GPUTarget(*traits)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0)
    triton.runtime.driver.set_active(driver)


def _answer(module: ModuleType, answers: dict[str, Any]) -> None:
    for name, answer in answers.items():
        setattr(module, name, lambda *_, _answer=answer, **__: _answer)
