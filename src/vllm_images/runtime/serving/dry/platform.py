"""Stand in for an accelerator's platform, which cannot even be imported without its device.

The stand-in is vLLM's CPU platform without its limits. Only the code that chooses a model's class
or a runner is told of the recipe's accelerator, as other code would go on to load its kernels.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any

from ...accelerators import ACCELERATORS, CUDA_ALIKE, UNKNOWN
from .blame import KERNEL_CODE, NotTried

_MODEL_CODE = ("vllm.models.", "vllm.model_executor.models.")
_TRUE_OF = {f"is_{kind}": [kind] for kind, each in ACCELERATORS.items() if each.platform_class}
_TRUE_OF |= {"is_cuda_alike": CUDA_ALIKE, "is_out_of_tree": []}


def stand_in(accelerator: str | None) -> list[str]:
    """Set the platform. The list returned will name the packages that had to guess a class."""
    if ACCELERATORS.get(accelerator or "", UNKNOWN).plugin or entry_points(
        group="vllm.platform_plugins"
    ):
        raise NotTried("a platform plugin changes vLLM's config and models, and needs its device")
    guessed: list[str] = []
    platform = import_module("vllm.platforms").current_platform
    cpu = import_module("vllm.platforms.cpu").CpuPlatform
    if accelerator != "cpu" or not platform.is_cpu():
        members = {name: _answer(name, accelerator, guessed) for name in _TRUE_OF}
        # In place, as some modules hold this object already.
        platform.__class__ = type("StandInPlatform", (_Lenient, cpu), members)
        # Every GPU image has Triton, which vLLM switches off where it finds no driver.
        vars(import_module("vllm.config.vllm"))["HAS_TRITON"] = True
        sys.modules.setdefault("vllm.platforms.rocm", _NoParticularChip("vllm.platforms.rocm"))
    # Another process would know nothing of this platform, and take as long again to start.
    registry = import_module("vllm.model_executor.models.registry")
    vars(registry)["_run_in_subprocess"] = lambda inspect: inspect()
    # The registry only logs why a class did not import, and that decides who is to blame.
    registry.logger.exception = _raise_again
    return guessed


def _raise_again(*_: object) -> None:
    raise


def _answer(question: str, accelerator: str | None, guessed: list[str]) -> Callable[[Any], bool]:
    def answer(_: Any) -> bool:
        caller = sys._getframe(1)
        module, function = caller.f_globals.get("__name__", ""), caller.f_code.co_name
        chooses_class = module.startswith(_MODEL_CODE) and "__path__" in caller.f_globals
        if chooses_class and not accelerator:
            guessed.append(module)
        if chooses_class or function == "use_v2_model_runner":
            return accelerator in _TRUE_OF[question]
        if module.endswith("fused_moe.oracle.unquantized"):  # it chooses no kernel for a plugin
            return question == "is_out_of_tree"
        # To a layer it is no known device, so that none looks for a compiled operator.
        return question == "is_cpu" and bool(KERNEL_CODE.search(caller.f_code.co_filename))

    return answer


class _NoParticularChip(ModuleType):
    """The real module asks the device for its chip as it is imported."""

    def __getattr__(self, name: str) -> Callable[[], bool]:
        if not name.startswith("on_"):
            raise AttributeError(f"{self.__name__}.{name} is not there without the device")
        return lambda: False


class _Lenient:
    """This drops the CPU's own limits, which say nothing of another device."""

    @classmethod
    def check_and_update_config(cls, config: Any) -> None:
        pass

    @classmethod
    def get_attn_backend_cls(cls, *arguments: Any, **keywords: Any) -> str:
        """Return Triton's backend, whose layers can be made for any GPU."""
        is_mla = any(getattr(each, "use_mla", False) for each in (*arguments, *keywords.values()))
        backends = import_module("vllm.v1.attention.backends.registry").AttentionBackendEnum
        return str(backends["TRITON_MLA" if is_mla else "TRITON_ATTN"].get_path())
