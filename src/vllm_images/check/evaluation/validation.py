"""Convert a value for an annotation, or refuse it, as pydantic does in its lax mode."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from vllm_images.check.evaluation import operators
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.values import (
    DATA,
    MANY,
    UNKNOWN,
    Field,
    Hint,
    Instance,
    Names,
    Raised,
    Unknown,
    is_known,
    raised,
    shown,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

_BOUNDS = {
    "gt": (ast.Gt(), "greater than"),
    "ge": (ast.GtE(), "greater than or equal to"),
    "lt": (ast.Lt(), "less than"),
    "le": (ast.LtE(), "less than or equal to"),
}
_NOUNS: dict[object, str] = {
    bool: "a valid boolean",
    int: "a valid integer",
    float: "a valid number",
    str: "a valid string",
    dict: "a valid dictionary",
    list: "a valid list",
    set: "a valid set",
    tuple: "a valid tuple",
    None: "None",
}
_WORDS = dict.fromkeys(("1", "on", "t", "true", "y", "yes"), True)
_WORDS |= dict.fromkeys(("0", "off", "f", "false", "n", "no"), False)


class _Unfit(Exception):
    """The value is not what this says that it should be."""


def checked(machine: Machine, name: str, value: object, hint: object, bounds: Names) -> object:
    try:
        return _bounded(_converted(machine, value, hint), bounds)
    except _Unfit as unfit:
        raise raised(
            ValueError, f"{name}: Input should be {unfit}, not {shown(value, repr)}"
        ) from None


def _bounded(value: object, bounds: Names) -> object:
    for key, (op, words) in _BOUNDS.items():
        if key in bounds and operators.compared(op, value, bounds[key]) is False:
            raise _Unfit(f"{words} {bounds[key]}")
    return value


def _converted(machine: Machine, value: object, hint: object) -> object:
    machine.paths.spend(1)
    is_data = isinstance(value, DATA) and not isinstance(value, Instance)
    if not is_data or hint == Unknown("typing.Any"):
        return value
    origin, arguments = (hint.origin, hint.arguments) if isinstance(hint, Hint) else (hint, ())
    if origin in ("Union", "Optional"):
        return _one_of(machine, value, [*arguments, *([None] if origin == "Optional" else [])])
    if origin == "SkipValidation":
        return value
    if origin in ("InitVar", "Annotated"):
        value = _converted(machine, value, arguments[0])
        for extra in arguments[1:]:
            value = _bounded(value, extra.options) if isinstance(extra, Field) else UNKNOWN
        return value
    if origin == "Literal":
        if operators.contains(arguments, value) is False:
            raise _Unfit(" or ".join(map(repr, arguments)))
        return value
    if isinstance(origin, Class):
        return _instance(machine, value, origin)
    if origin in (dict, list, set, tuple):
        return _container(machine, value, origin, arguments)
    return _scalar(value, origin) if origin in _NOUNS else UNKNOWN


def _one_of(machine: Machine, value: object, hints: list[object]) -> object:
    fits, causes = [], []
    for hint in hints:
        try:
            fits.append(_converted(machine, value, hint))
        except _Unfit as unfit:
            causes += [str(unfit)] if hint is not None else []
        except Raised:  # by a class's own checks
            if len([each for each in hints if each is not None]) == 1:
                raise
            fits.append(UNKNOWN)
    if not fits:
        raise _Unfit(" or ".join(causes))
    # Pydantic prefers a type that takes the value as it is.
    if any(type(each) is type(value) and each == value for each in fits):
        return value
    return fits[0] if len(fits) == 1 else UNKNOWN


def _instance(machine: Machine, value: object, cls: Class) -> object:
    if cls.is_enum:
        try:
            return machine.call(cls, [value])
        except Raised:
            values = [each.attributes["value"] for each in cls.members.values()]
            if isinstance(value, str) and value.isdecimal():
                return _instance(machine, int(value), cls)
            raise _Unfit(" or ".join(map(repr, values))) from None
    if cls.dataclass is None:
        return UNKNOWN
    if not isinstance(value, dict):
        raise _Unfit(f"a dictionary or an instance of {cls.name}")
    is_usable = cls.dataclass.get("validates") and all(isinstance(key, str) for key in value)
    return machine.call(cls, [], value) if is_usable else UNKNOWN


def _container(machine: Machine, value: object, kind: object, hints: tuple[object, ...]) -> object:
    if not isinstance(value, dict if kind is dict else list | tuple | set):
        raise _Unfit(_NOUNS[kind])
    if isinstance(value, dict) and len(hints) == 2 and MANY not in value:
        keys = [operators.as_key(_converted(machine, each, hints[0])) for each in value]
        return dict(
            zip(keys, (_converted(machine, v, hints[1]) for v in value.values()), strict=True)
        )
    if isinstance(value, dict) or (not hints and type(value) is kind):
        return value
    if kind is tuple and hints[1:] != (...,):
        pairs = zip(value, hints, strict=False)
        fits = operators.length(value) == len(hints)
        return tuple(_converted(machine, *each) for each in pairs) if fits else UNKNOWN
    items = [_converted(machine, each, hints[0]) if hints else each for each in value]
    return (
        set(map(operators.as_key, items))
        if kind is set
        else items
        if kind is list
        else tuple(items)
    )


def _scalar(value: object, kind: object) -> object:
    if not is_known(value) or not isinstance(value, str | int | float | list | dict | None):
        return UNKNOWN
    if type(value) is kind or (kind is None and value is None):
        return value
    if kind is bool and str(value).lower().removesuffix(".0") in _WORDS:
        return _WORDS[str(value).lower().removesuffix(".0")]
    if kind in (int, float) and isinstance(value, str | int | float):
        try:
            number = float(value)
            if kind is float or number.is_integer():
                return number if kind is float else int(number)
        except (ValueError, OverflowError):
            pass
    raise _Unfit(_NOUNS[kind])
