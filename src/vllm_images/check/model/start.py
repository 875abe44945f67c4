"""Follow vLLM from its parsed flags to its engine's config, which is where it checks them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from vllm_images.check.evaluation import records
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.values import UNKNOWN, GaveUp, Instance, Raised
from vllm_images.check.flags.surface import Surface
from vllm_images.check.model.arguments import parsed
from vllm_images.check.model.world import World


@dataclass(frozen=True)
class Start:
    world: World
    config: object = UNKNOWN  # vLLM's, as far as it is known
    refusal: Raised | None = None
    is_followed: bool = True


def follow_start(
    world: World,
    surface: Surface,
    model: str,
    flags: Mapping[str, object],
    doubted: Collection[str],
) -> Start:
    machine = world.machine
    try:
        cls = machine.find("vllm.engine.arg_utils", "AsyncEngineArgs")
        if not (isinstance(cls, Class) and records.is_record(cls)):
            return Start(world, is_followed=False)
        values = parsed(machine, surface, flags, doubted) | {"model": model}
        known = {name: value for name, value in values.items() if name in records.declared(cls)}
        create = machine.attribute(machine.call(cls, [], known), "create_engine_config")
        usage = machine.find("vllm.usage.usage_lib", "UsageContext")
        options = {"headless": True} if flags.get("headless") is True else {}
        config = machine.call(create, [machine.attribute(usage, "OPENAI_API_SERVER")], options)
    except Raised as refusal:
        return Start(world, refusal=refusal)
    except (GaveUp, RecursionError):
        return Start(world, is_followed=False)
    return Start(world, config, is_followed=isinstance(config, Instance))
