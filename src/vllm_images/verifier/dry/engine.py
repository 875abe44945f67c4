"""Start vLLM's own engine and worker, up to where they would first run a kernel."""

import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, Protocol

from . import meta


class _Started(BaseException):
    """The engine has come as far as it can."""


class Listener(Protocol):
    def made(self, model: Any) -> None:
        """The model has been made, or after it the draft."""

    def loaded(self, runner: Any) -> None:
        """The runner has all its models."""

    def room_for(self, layers: Any) -> int:
        """Return the bytes in which to plan the cache of these layers."""

    def planned(self) -> None:
        """The cache has been planned, and the backends are about to take it."""


def start_engine(config: Any, listener: Listener) -> None:
    # A connector would look for its peers.
    vars(import_module("vllm.v1.worker.gpu_worker"))["ensure_kv_transfer_initialized"] = meta.Idle
    # That cache reserves addresses through the driver, and is planned like any other.
    vars(config.cache_config)["enable_extensible_kv_cache"] = False
    meta.lone_rank(getattr(config.parallel_config, "nnodes", 1))
    _load_no_weights(listener.made)
    with meta.on_meta(), suppress(_Started):
        import_module("vllm.v1.engine.core").EngineCore(config, _executor(config, listener), False)


def _load_no_weights(on_model: Callable[[Any], None]) -> None:
    loading, torch = import_module("vllm.model_executor.model_loader.utils"), import_module("torch")

    def load_model(_: Any, vllm_config: Any, model_config: Any, **more: Any) -> Any:
        usual = torch.get_default_dtype()
        torch.set_default_dtype(model_config.dtype)
        with torch.device("meta"):
            model = loading.initialize_model(vllm_config, model_config=model_config, **more)
        torch.set_default_dtype(usual)
        _run_an_indexer(model)
        on_model(model)
        return model

    loader = import_module("vllm.model_executor.model_loader.base_loader").BaseModelLoader
    loader.load_model = load_model


def _run_an_indexer(model: Any) -> None:
    """On ROCm, a sparse attention indexer looks for its kernels only in its first pass."""
    indexers = (e for e in model.modules() if type(e).__name__.startswith("SparseAttnIndexer"))
    forward = getattr(next(indexers, None), "forward_hip", None)
    if forward and import_module("vllm.platforms").current_platform.is_rocm():
        parameters = inspect.signature(forward).parameters.values()
        tensor = import_module("torch").empty(1, device="meta")
        try:
            forward(*(tensor for each in parameters if each.default is each.empty))
        except Exception as error:  # any other is about these made-up inputs
            *_, last = traceback.extract_tb(error.__traceback__)
            if last.name == "forward_hip" and (last.line or "").startswith("raise RuntimeError"):
                raise


def _executor(config: Any, listener: Listener) -> Any:
    base: Any = import_module("vllm.v1.executor.uniproc_executor").UniProcExecutor
    # A CPU's cache would take real memory.
    is_cpu = config.device_config.device_type == "cpu"
    last_step = "initialize_from_config" if is_cpu else "compile_or_warm_up_model"

    class Executor(base):  # type: ignore[misc]
        shutdown = meta.Idle()
        layers: dict[str, Any] = {}

        def _distributed_args(self) -> tuple[str, int, int]:
            """Only the last stage of a pipeline has the draft."""
            sizes = config.parallel_config
            last = sizes.world_size - sizes.world_size // sizes.pipeline_parallel_size
            return super()._distributed_args()[0], last if config.speculative_config else 0, 0

        def _init_executor(self) -> None:
            super()._init_executor()
            listener.loaded(self.driver_worker.model_runner)

        def collective_rpc(self, method: Any, *arguments: Any, **keywords: Any) -> Any:
            if method == "initialize_from_config":
                listener.planned()
            if method == last_step:
                raise _Started
            if method == "determine_available_memory":
                return [listener.room_for(self.layers)]
            answers = super().collective_rpc(method, *arguments, **keywords)
            if method in ("get_kv_cache_spec", "get_kv_cache_layer_configs"):
                self.layers = answers[0]
            return answers

    return Executor
