"""Follow vLLM from its parsed flags to its engine's config, which is where it checks them."""

from dataclasses import dataclass

from vllm_images.check.evaluation import records
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.machine import Machine
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    Instance,
    Keywords,
    Names,
    Raised,
)
from vllm_images.check.flags.surface import SERVE, Surface
from vllm_images.check.model.arguments import parsed
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.model.world import World


@dataclass(frozen=True)
class Start:
    config: object = UNKNOWN  # vLLM's, as far as it is known
    refusal: Raised | None = None
    is_followed: bool = True


def follow_start(world: World, surface: Surface, set_up: SetUp) -> Start:
    machine, flags = world.machine, set_up.flags
    try:
        cls = machine.find("vllm.engine.arg_utils", "AsyncEngineArgs")
        if not (isinstance(cls, Class) and records.is_record(cls)):
            return Start(is_followed=False)
        values = parsed(machine, surface, flags, set_up.doubted) | {"model": set_up.model}
        known = {name: value for name, value in values.items() if name in records.declared(cls)}
        _validate(machine, surface, cls, values)
        create = machine.attribute(machine.call(cls, [], known), "create_engine_config")
        usage = machine.find("vllm.usage.usage_lib", "UsageContext")
        options: Keywords = {"headless": True} if flags.get("headless") is True else {}
        config = machine.call(create, [machine.attribute(usage, "OPENAI_API_SERVER")], options)
    except Raised as refusal:
        # An error with no words marks a method that a subclass should have had, not a rule.
        return Start(refusal=refusal) if refusal.error.message else Start(is_followed=False)
    return Start(config, is_followed=isinstance(config, Instance))


def _validate(machine: Machine, surface: Surface, engine: Class, values: Keywords) -> None:
    """Follow the command's own checks, which also see the flags of the HTTP server."""
    owners = {owner[:2] for _, _, owner in surface.options.values() if owner}
    arguments: Names = {MANY: MANY, "subparser": "serve"}
    for cls in (engine, *(machine.find(*each) for each in sorted(owners))):
        for name, each in records.declared(cls).items() if isinstance(cls, Class) else ():
            arguments[name] = UNKNOWN if each.field.default is MISSING else each.field.default
    command = machine.find(SERVE, "ServeSubcommand")
    if isinstance(command, Class):
        validate = machine.attribute(Instance(command), "validate")
        machine.call(validate, [machine.namespace(arguments | dict(values.items()))])
