"""Apply Python's operators, where enough is known of their operands."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Sized

from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    SCALARS,
    SEQUENCES,
    UNKNOWN,
    Hint,
    Instance,
    Unknown,
    any_of,
    is_known,
    negated,
    raised,
)

LARGEST = 100_000  # items or characters, so that no source can exhaust memory
_ARITHMETIC: dict[type[ast.AST], Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def computed(function: Callable[..., object], *arguments: object, **keywords: object) -> object:
    """Call one of Python's pure functions, if its arguments are known."""
    if not (is_known(arguments) and is_known(keywords)):
        return UNKNOWN
    try:
        result = function(*arguments, **keywords)
    except (ValueError, ZeroDivisionError) as error:
        raise raised(type(error), str(error)) from None
    except (TypeError, LookupError, OverflowError, AttributeError, ImportError):
        return UNKNOWN  # it may be our stand-in for a value that has the wrong type
    is_large = isinstance(result, Sized) and (_length(result) > LARGEST)
    return UNKNOWN if is_large or (isinstance(result, int) and abs(result) >> 256) else result


def _length(value: Sized) -> int:
    try:
        return len(value)
    except OverflowError:
        return LARGEST + 1


def applied(op: ast.AST, *operands: object) -> object:
    kind, left, right = type(op), operands[0], operands[-1]
    if kind is ast.BitOr and any(isinstance(each, Hint | type | Class | None) for each in operands):
        return Hint("Union", operands)
    if kind is ast.Add and isinstance(left, list | tuple) and isinstance(right, type(left)):
        return type(left)([*left, *right][:LARGEST])
    if kind not in _ARITHMETIC or _may_explode(kind, left, right):
        return UNKNOWN
    return computed(_ARITHMETIC[kind], *operands)


def _may_explode(kind: type[ast.AST], left: object, right: object) -> bool:
    if kind is ast.Mult and isinstance(left, int) and isinstance(right, Sized):
        left, right = right, left
    if kind is ast.Mult and isinstance(left, Sized) and isinstance(right, int):
        return len(left) * right > LARGEST
    if kind is ast.Mod and isinstance(left, str | bytes):
        return bool(re.search(r"\d{4}|\*", str(left)))
    return kind in (ast.Pow, ast.LShift) and isinstance(right, int) and abs(right) > 256


def compared(op: ast.cmpop, left: object, right: object) -> bool | None:
    if isinstance(op, ast.Eq | ast.NotEq):
        answer = equal(left, right)
    elif isinstance(op, ast.Is | ast.IsNot):
        answer = _identical(left, right)
    elif isinstance(op, ast.In | ast.NotIn):
        answer = contains(right, left)
    else:
        ordered = applied(op, left, right)
        return ordered if isinstance(ordered, bool) else None
    return negated(answer) if isinstance(op, ast.NotEq | ast.IsNot | ast.NotIn) else answer


def equal(left: object, right: object) -> bool | None:
    if not (is_known(left) and is_known(right)):
        return None
    for each in (left, right):
        may_compare_itself = isinstance(each, Instance) and not each.cls.is_enum
        if may_compare_itself and left is not right and None not in (left, right):
            return None
    return left == right


def _identical(left: object, right: object) -> bool | None:
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return None
    if type(left) in (str, int, float, tuple) and type(left) is type(right) and left == right:
        return left is right or None
    return left is right


def contains(container: object, item: object) -> bool | None:
    if isinstance(container, dict):
        found = looked_up(container, item)
        return None if found is MANY else found is not MISSING
    if isinstance(container, SEQUENCES):
        if isinstance(item, str) and item in container:
            return True
        return any_of(equal(item, each) for each in container)
    return item in container if isinstance(container, str) and isinstance(item, str) else None


def looked_up(mapping: dict[object, object], key: object) -> object:
    """Return a key's value: MANY if it may have one, else MISSING."""
    if not is_known(key) or isinstance(key, list | dict | set):
        return MANY if mapping else MISSING
    return mapping.get(key, MANY if MANY in mapping else MISSING)


def item_of(container: object, key: object) -> object:
    if isinstance(container, dict):
        if (found := looked_up(container, key)) is MISSING:
            raise raised(KeyError, repr(key))
        return UNKNOWN if found is MANY else found
    if isinstance(container, list | tuple | str) and isinstance(key, int | slice):
        try:
            return UNKNOWN if _has_gaps(container) else container[key]
        except (IndexError, TypeError, ValueError):
            return UNKNOWN
    return UNKNOWN


def items_of(container: object) -> list[object]:
    """Return what a loop over a value gives, with MANY where that is not known."""
    if isinstance(container, dict):
        return [MANY if value is MANY else key for key, value in container.items()]
    return list(container) if isinstance(container, (*SEQUENCES, str)) else [MANY]


def length(container: object) -> object:
    items = items_of(container)
    return UNKNOWN if _has_gaps(items) else len(items)


def plain_truth(value: object) -> bool | None:
    if isinstance(value, Unknown):
        return value.truth
    if isinstance(value, SCALARS):
        return bool(value)
    if isinstance(value, (*SEQUENCES, dict)):
        return any_of(None if each is MANY else True for each in items_of(value))
    return True


def _has_gaps(items: Iterable[object]) -> bool:
    return any(each is MANY for each in items)


def as_key(value: object) -> object:
    """Return a value as a dictionary's key or a set's item, which an unknown cannot be."""
    try:
        hash(value)
    except TypeError:
        return MANY
    return value if is_known(value) else MANY
