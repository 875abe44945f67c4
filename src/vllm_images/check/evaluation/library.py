"""Answer for the builtins, and for the few functions of other packages that settings rely on."""

from __future__ import annotations

import builtins
import functools
import importlib.util
import json
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from vllm_images.check.evaluation import objects, operators, records
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.methods import entries, mapping
from vllm_images.check.evaluation.operators import as_key, computed
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    SCALARS,
    SEQUENCES,
    UNKNOWN,
    Field,
    Hint,
    Instance,
    Keywords,
    Native,
    Partial,
    Unknown,
    all_of,
    any_of,
    as_value,
    raised,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

_TYPES = (bool, int, float, str, bytes, list, tuple, set, frozenset, dict, type, object)
_PURE: dict[str, Callable[..., object]] = {
    **{name: getattr(builtins, name) for name in ("abs", "min", "max", "sum", "range", "divmod")},
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "isfinite", "gcd")},
    "sorted": sorted,
    "int()": int,
    "float()": float,
    "json.loads": json.loads,
}


def library(machine: Machine) -> dict[str, object]:
    """Return values by their dotted names. A type's name with brackets is its constructor."""
    found: dict[str, object] = {each.__name__: each for each in _TYPES}
    kinds = (each for each in vars(builtins).values() if isinstance(each, type))
    found |= {each.__name__: each for each in kinds if issubclass(each, BaseException)}
    found |= {name: Native(functools.partial(computed, each)) for name, each in _PURE.items()}
    functions = _collections(machine) | _reflection(machine) | _dataclasses(machine)
    found |= {name: Native(each) for name, each in functions.items()}
    return found | {"typing.TYPE_CHECKING": False, "math.inf": math.inf}


def _collections(machine: Machine) -> dict[str, Callable[..., object]]:
    items = machine.items

    def truths(values: object) -> list[bool | None]:
        return [None if each is MANY else machine.truth(each) for each in items(values)]

    def whole(function: Callable[..., object], *values: object) -> object:
        lists = [items(each) for each in values]
        return UNKNOWN if UNKNOWN in map(operators.length, lists) else function(*lists)

    def first(values: object, default: object = UNKNOWN) -> object:
        # A generator is a list here, so this is right only for its first item.
        return next(iter(items(values)), default) if machine.is_fresh(values) else UNKNOWN

    return {
        "len": lambda value: operators.length(items(value)),
        "any": lambda values: as_value(any_of(truths(values))),
        "all": lambda values: as_value(all_of(truths(values))),
        "next": first,
        "iter": items,
        "zip": lambda *values, strict=False: whole(lambda *a: list(zip(*a, strict=False)), *values),
        "enumerate": lambda values: whole(lambda each: list(enumerate(each)), values),
        "reversed": lambda values: items(values)[::-1],
        "bool()": lambda value=False: as_value(machine.truth(value)),
        "str()": lambda value="": str(value) if type(value) in (*SCALARS, bool) else UNKNOWN,
        "list()": lambda values=(): items(values),
        "tuple()": lambda values=(): tuple(items(values)),
        "set()": lambda values=(): set(map(as_key, items(values))),
        "frozenset()": lambda values=(): frozenset(map(as_key, items(values))),
        "dict()": lambda pairs=(), /, **more: mapping([*entries(pairs), *more.items()]),
        "pydantic.ConfigDict": lambda **options: options,
        "copy.copy": lambda value: _copied(value, None),
        "copy.deepcopy": lambda value: _copied(value, {}),
        "functools.partial": lambda function, *given, **named: Partial(function, [*given], named),
    }


def _copied(value: object, seen: dict[int, object] | None) -> object:
    """Return a copy, which is deep if there is a place to note what has been copied."""

    def inner(each: object) -> object:
        return each if seen is None else seen.get(id(each)) or _copied(each, seen)

    if isinstance(value, Instance) and not value.cls.is_enum:
        twin = Instance(value.cls)
        (seen if seen is not None else {})[id(value)] = twin
        twin.attributes = {key: inner(each) for key, each in value.attributes.items()}
        return twin
    if isinstance(value, dict):
        return {key: inner(each) for key, each in value.items()}
    return type(value)(map(inner, value)) if isinstance(value, list | set) else value


def _reflection(machine: Machine) -> dict[str, Callable[..., object]]:
    def get(value: object, name: object, default: object = MISSING) -> object:
        found = objects.attribute(machine, value, name) if isinstance(name, str) else MANY
        if found is MISSING and default is MISSING:
            raise raised(AttributeError, f"there is no attribute {name}")
        return default if found is MISSING else found

    def has(value: object, name: object) -> object:
        is_named = isinstance(name, str)
        return as_value(objects.has_attribute(machine, value, str(name)) if is_named else None)

    def kind(value: object) -> object:
        if isinstance(value, Instance):
            return objects.class_of(value)
        return type(value) if isinstance(value, (*SCALARS, *SEQUENCES, dict)) else UNKNOWN

    def arguments(hint: object) -> object:
        is_plain = isinstance(hint, Hint) and hint.origin == "Literal"
        return hint.arguments if isinstance(hint, Hint) and is_plain else UNKNOWN

    def put(value: object, name: object, new: object) -> None:
        objects.set_attribute(machine, value, name, new)

    def load(name: object, package: object = None) -> object:
        whole = computed(importlib.util.resolve_name, name, package or "vllm")
        return machine.module(whole) if isinstance(whole, str) else UNKNOWN

    return {
        "getattr": get,
        "hasattr": has,
        "setattr": put,
        "delattr": lambda value, name: put(value, name, MISSING),
        "vars": lambda value: value.attributes if isinstance(value, Instance) else UNKNOWN,
        "type()": kind,
        "callable": lambda value: as_value(objects.is_callable(value)),
        "isinstance": lambda value, kind: as_value(objects.is_instance(machine, value, kind)),
        "issubclass": lambda cls, kind: as_value(objects.is_subclass(cls, kind)),
        "importlib.import_module": load,
        "typing.get_args": arguments,
    }


def _dataclasses(machine: Machine) -> dict[str, Callable[..., object]]:
    def decorator(validates: bool) -> Callable[..., object]:
        def mark(cls: object = None, /, config: object = None, **_: object) -> object:
            if isinstance(cls, Class):
                extra = config.get("extra") if isinstance(config, dict) else None
                cls.dataclass = {"validates": validates, "extra": extra}
            return cls or Partial(Native(mark), [], {"config": config})

        return mark

    def field(
        default: object = MISSING, default_factory: object = MISSING, **more: object
    ) -> object:
        return Field(MISSING if default is ... else default, default_factory, more)

    def stored(value: object) -> list[records.Declared] | None:
        cls = value.cls if isinstance(value, Instance) else value
        if not (isinstance(cls, Class) and records.is_record(cls)):
            return None
        return [each for each in records.declared(cls).values() if not each.is_init_var]

    def fields(value: object) -> object:
        if (found := stored(value)) is None:
            return UNKNOWN
        return [machine.namespace({"name": each.name, MANY: MANY}) for each in found]

    def as_dict(value: object) -> object:
        if not isinstance(value, Instance) or (found := stored(value)) is None:
            return UNKNOWN
        held = {each.name: value.attributes.get(each.name, UNKNOWN) for each in found}
        return {k: UNKNOWN if isinstance(v, Instance | Unknown) else v for k, v in held.items()}

    def replace(value: object, /, **changes: object) -> object:
        if not isinstance(value, Instance) or (found := stored(value)) is None:
            return UNKNOWN
        taken = (each.name for each in found if each.is_taken)
        kept: Keywords = {name: value.attributes.get(name, UNKNOWN) for name in taken}
        return machine.call(value.cls, [], kept | changes)

    def is_dataclass(value: object) -> object:
        return UNKNOWN if isinstance(value, Unknown) else stored(value) is not None

    return {
        "dataclasses.dataclass": decorator(False),
        "pydantic.dataclasses.dataclass": decorator(True),
        "dataclasses.field": field,
        "pydantic.Field": field,
        "pydantic.fields.Field": field,
        "dataclasses.fields": fields,
        "dataclasses.asdict": as_dict,
        "dataclasses.replace": replace,
        "dataclasses.is_dataclass": is_dataclass,
    }
