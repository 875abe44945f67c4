"""Follow vLLM from its parsed flags to its engine's config, which is where it checks them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from vllm_images.check.evaluation import (
    MANY,
    MISSING,
    UNKNOWN,
    Class,
    Instance,
    Keywords,
    Machine,
    Names,
    Raised,
    candidates,
    declared,
    is_record,
)
from vllm_images.check.flags.serve_flags import SERVE, ServeFlags
from vllm_images.check.model import attention
from vllm_images.check.model.arguments import parsed
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.model.world import STAND_INS, VllmWorld

_PARTS = ("model_config", "parallel_config", "cache_config", "scheduler_config")
_OF_A_DRAFT = (
    ("speculative_config", "method"),
    ("speculative_config", "uses_aux_hidden_states"),
    ("use_v2_model_runner",),
)


@dataclass(frozen=True)
class FollowedStart:
    refusal: Raised | None = None
    is_followed: bool = True  # to its end, or to a refusal
    lost_in: str = ""  # the function in which a part of the config became unknown
    unregistered: tuple[str, ...] = ()  # the architectures that vLLM asked Transformers for
    facts: Mapping[str, object] = field(default_factory=dict)  # of the config, where known
    has_backend: bool = False  # the choice of attention backend was followed too

    @property
    def passes(self) -> bool:
        return self.is_followed and self.refusal is None


def follow_start(world: VllmWorld, serve_flags: ServeFlags, set_up: SetUp) -> FollowedStart:
    machine = world.begin(set_up)
    try:
        world.import_platform()
        config = world.config = _engine_config(machine, serve_flags, set_up)
        has_backend = attention.follow_choice(world, set_up)
    except Raised as refusal:
        # An error with no words marks a method that a subclass should have had, not a rule.
        if not refusal.error.message or refusal.place.startswith(STAND_INS):
            return FollowedStart(is_followed=False)
        return FollowedStart(refusal.with_traceback(None), unregistered=world.asked_for())
    if not isinstance(config, Instance):
        return FollowedStart(is_followed=False)
    names = (*_PARTS, *["speculative_config"] * bool(set_up.speculation))
    parts = [config, *(config.attributes.get(name) for name in names)]
    held = (each for part in parts for each in candidates(part) if isinstance(each, Instance))
    lost = [machine.forgotten[each] for each in held if each in machine.forgotten]
    lost += ["create_engine_config" for each in parts if not isinstance(each, Instance)]
    return FollowedStart(
        None,
        True,
        next(iter(lost), ""),
        world.asked_for(),
        _facts(machine, config, set_up),
        has_backend,
    )


def _engine_config(machine: Machine, serve_flags: ServeFlags, set_up: SetUp) -> object:
    cls = machine.find("vllm.engine.arg_utils", "AsyncEngineArgs")
    if not (isinstance(cls, Class) and is_record(cls)):
        return UNKNOWN
    values = parsed(machine, serve_flags, set_up.flags, set_up.doubted) | {"model": set_up.model}
    known = {name: value for name, value in values.items() if name in declared(cls)}
    _validate(machine, serve_flags, cls, values)
    create = machine.attribute(machine.call(cls, [], known), "create_engine_config")
    usage = machine.find("vllm.usage.usage_lib", "UsageContext")
    options: Keywords = {"headless": True} if set_up.flags.get("headless") is True else {}
    return machine.call(create, [machine.attribute(usage, "OPENAI_API_SERVER")], options)


def _facts(machine: Machine, config: Instance, set_up: SetUp) -> dict[str, object]:
    """Return what decides whether the draft reads the model's hidden states."""
    found: dict[str, object] = {}
    for path in _OF_A_DRAFT if set_up.speculation else ():
        with suppress(Raised):
            if isinstance(value := machine.attribute(config, *path), str | bool):
                found[path[-1]] = value
    return found


def _validate(machine: Machine, serve_flags: ServeFlags, engine: Class, values: Keywords) -> None:
    """Follow the command's own checks, which also see the flags of the HTTP server."""
    owners = {owner[:2] for _, _, owner in serve_flags.options.values() if owner}
    arguments: Names = {MANY: MANY, "subparser": "serve"}
    for cls in (engine, *(machine.find(*each) for each in sorted(owners))):
        for name, each in declared(cls).items() if isinstance(cls, Class) else ():
            arguments[name] = UNKNOWN if each.field.default is MISSING else each.field.default
    command = machine.find(SERVE, "ServeSubcommand")
    if isinstance(command, Class):
        validate = machine.attribute(Instance(command), "validate")
        machine.call(validate, [machine.namespace(arguments | dict(values.items()))])
