"""Put what would be on the accelerator on the meta device, where a tensor has only a shape."""

import inspect
import itertools
import sys
import traceback
from importlib import import_module
from importlib.util import find_spec
from typing import Any

_LARGE = 1 << 22  # items of a buffer on the host


class Idle:
    """This stands in for a stream, an event or a communicator. No kernel runs, so none is used."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __getattr__(self, name: str) -> "Idle":
        if name.startswith("__"):
            raise AttributeError(name)
        return Idle()

    def __call__(self, *_: object, **__: object) -> "Idle":
        return Idle()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass


def idle_streams() -> None:
    torch = import_module("torch")
    vars(torch).update(Stream=Idle, Event=Idle)
    for module in (torch.cuda, torch.accelerator):
        names = "Stream Event current_stream default_stream stream device graph_pool_handle"
        vars(module).update({name: Idle for name in names.split() if hasattr(module, name)})
    if find_spec("triton"):
        runtime = import_module("triton.runtime")
        for kind in (runtime.JITFunction, runtime.Autotuner):
            kind.run = lambda *_, **__: None


def lone_rank(nodes: int) -> None:
    """Make this process one rank of any number, whose peers never have to answer."""
    distributed: Any = import_module("torch.distributed")
    state: Any = import_module("vllm.distributed.parallel_state")
    store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
    join, new_group = distributed.init_process_group, distributed.new_group
    distributed.init_process_group = lambda *_, world_size, rank, **__: join(
        "fake", store=store, world_size=world_size, rank=rank
    )
    distributed.new_group = lambda ranks=None, **_: new_group(ranks, backend="fake")
    state._node_count = lambda *_: nodes
    start = state.GroupCoordinator.__init__

    def start_unconnected(group: Any, *arguments: Any, **keywords: Any) -> None:
        given = inspect.signature(start).bind(group, *arguments, **keywords)
        communicates = given.arguments["use_device_communicator"]
        given.arguments.update(use_device_communicator=False, use_message_queue_broadcaster=False)
        start(*given.args, **given.kwargs)
        group.device_communicator = Idle() if communicates and group.world_size > 1 else None

    state.GroupCoordinator.__init__ = start_unconnected


def _maps_experts() -> bool:
    """A layer reads its small table of this rank's experts, so that needs real values."""
    callers = itertools.islice(traceback.walk_stack(sys._getframe()), 6)
    return any("expert_map" in frame.f_code.co_name for frame, _ in callers)


def on_meta() -> Any:
    """Return a context in which a tensor for the accelerator is made on the meta device."""
    torch = import_module("torch")
    meta = torch.device("meta")

    def moved(device: object) -> object:
        is_named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
        return meta if is_named else device

    def call(_: Any, function: Any, __: Any, given: Any = (), named: Any = None) -> Any:
        name, named = getattr(function, "__name__", ""), dict(named or {})
        named.pop("pin_memory", None)
        if "device" in named:
            named["device"] = meta if type(named["device"]) is int else moved(named["device"])
            named["device"] = "cpu" if _maps_experts() else named["device"]
        if name in ("cuda", "get_cuda_view_from_cpu_tensor"):
            return given[0].to(meta)
        if name in ("pin_memory", "is_pinned"):
            return given[0] if name == "pin_memory" else True
        if name == "zeros" and (empty := torch.empty(*given, **named)).numel() > _LARGE:
            return empty  # whose pages take no memory while nothing touches them
        return function(*(map(moved, given) if name == "to" else given), **named)

    return type("OnMeta", (torch.overrides.TorchFunctionMode,), {"__torch_function__": call})()
