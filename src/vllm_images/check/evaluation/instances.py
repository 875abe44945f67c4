"""Make an instance of one of the source's classes, as far as that can be followed."""

from __future__ import annotations

import ast
import itertools
from typing import TYPE_CHECKING

from vllm_images.check.evaluation import operators, records
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    Error,
    Frame,
    Function,
    Instance,
    Keywords,
    is_live,
    raised,
    shown,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine


def is_lost(value: object) -> bool:
    return isinstance(value, Instance) and MANY in value.attributes and records.is_record(value.cls)


def finish(machine: Machine, body: list[ast.stmt], frame: Frame) -> None:
    """Follow a __post_init__ until nothing is known of its object, and that far only once."""
    made = next(iter(frame.names.values()))
    values = made.attributes.values() if isinstance(made, Instance) else ()
    is_flat = not any(isinstance(each, Instance) and is_live(each) for each in values)
    texts = tuple(shown(each, repr) for each in values) if is_flat else None
    key = frame.function, texts, machine.world.inputs(frame.module.text.source)
    if key in machine.fruitless:
        machine.escape(made)
    machine.run(itertools.takewhile(lambda _: not is_lost(made), body), frame)
    if is_lost(made):
        machine.paths.lose(*frame.names.values())
        machine.fruitless |= {key} if is_flat else set()


def construct(machine: Machine, cls: Class, arguments: list[object], keywords: Keywords) -> object:
    """Return an instance, or MISSING where the class makes one in a way of its own."""
    if any(isinstance(each, type) and issubclass(each, BaseException) for each in cls.mro):
        return Error(tuple(cls.mro), message(machine, arguments))
    if cls.is_enum:
        return _member(cls, arguments[0]) if len(arguments) == 1 else MISSING
    if not cls.is_plain:
        return MISSING
    instance, start = Instance(cls), cls.find("__init__")
    machine.paths.note_new(instance.attributes)
    if records.is_record(cls):
        is_made_for_it = start is MISSING and not (arguments and records.names_some(cls))
        return (
            records.initialise(machine, instance, arguments, keywords)
            if is_made_for_it
            else MISSING
        )
    if start is not MISSING or arguments or keywords:
        if not isinstance(start, Function):
            return MISSING
        machine.call(start, [instance, *arguments], keywords)
    return instance


def _member(cls: Class, value: object) -> object:
    """Return the enum's member that has this value."""
    for each in cls.members.values():
        is_it = each is value or operators.equal(each.attributes["value"], value)
        if is_it is not False:
            return each if is_it else UNKNOWN
    if cls.find("_missing_") is not MISSING or value is MANY:
        return UNKNOWN
    raise raised(ValueError, f"{shown(value, repr)} is not a valid {cls.name}")


def message(machine: Machine, arguments: list[object]) -> str:
    machine.paths.lose(*(each for each in arguments if not isinstance(each, Error)))
    return " ".join(map(shown, arguments[:8]))
