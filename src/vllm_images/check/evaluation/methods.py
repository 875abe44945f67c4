"""Answer for the methods of texts, numbers and containers."""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING

from vllm_images.check.evaluation.operators import as_key, computed, items_of, looked_up
from vllm_images.check.evaluation.paths import Paths
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    Names,
    Native,
    is_known,
    raised,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

_CHANGING = frozenset(
    [
        "append",
        "extend",
        "insert",
        "remove",
        "pop",
        "clear",
        "sort",
        "reverse",
        "add",
        "discard",
        "update",
        "difference_update",
        "intersection_update",
        "symmetric_difference_update",
    ]
)
_PURE = frozenset(
    [
        "startswith",
        "endswith",
        "lower",
        "upper",
        "casefold",
        "strip",
        "lstrip",
        "rstrip",
        "split",
        "rsplit",
        "partition",
        "rpartition",
        "removeprefix",
        "removesuffix",
        "replace",
        "join",
        "find",
        "count",
        "index",
        "isdigit",
        "isdecimal",
        "bit_length",
        "bit_count",
        "is_integer",
        "union",
        "intersection",
        "difference",
        "issubset",
        "issuperset",
        "isdisjoint",
    ]
)


def method_of(machine: Machine, value: object, name: str) -> object:
    if isinstance(value, dict):
        is_public = not name.startswith("_") and hasattr(_Mapping, name)
        return Native(getattr(_Mapping(machine.paths, value), name)) if is_public else UNKNOWN
    if isinstance(value, list | set) and name in _CHANGING:
        return Native(functools.partial(_changed, machine.paths, value, name))
    if name == "copy":
        return Native(lambda: copy.copy(value))
    if name in _PURE and is_known(value):
        return Native(functools.partial(computed, getattr(value, name)))
    return UNKNOWN


def _changed(
    paths: Paths,
    container: list[object] | set[object],
    name: str,
    *arguments: object,
    **more: object,
) -> object:
    if name in ("append", "add", "extend", "update") and len(arguments) == 1:
        added = list(arguments) if name in ("append", "add") else items_of(arguments[0])
        paths.fill(
            container,
            [*container, *(map(as_key, added) if name[0] == "u" or name == "add" else added)],
        )
        return None
    changed = copy.copy(container)
    result = (
        computed(getattr(changed, name), *arguments) if is_known(changed) and not more else UNKNOWN
    )
    paths.fill(container, [MANY] if result is UNKNOWN else changed)
    return result


def set_item(paths: Paths, container: object, key: object, value: object) -> None:
    """Store a value under a key. MISSING deletes it."""
    if isinstance(container, dict) and as_key(key) is not MANY:
        paths.write(container, key, value)
    elif isinstance(container, dict):
        for each in [*container, MANY]:
            is_there = each is not MANY and container[each] is not MANY and value is not MISSING
            paths.write(container, each, UNKNOWN if is_there else MANY)
    elif isinstance(container, list):
        items = container[:]
        if isinstance(key, int) and is_known(items) and value is not MISSING and key < len(items):
            items[key] = value
        paths.fill(container, items if isinstance(key, int) and items != container else [MANY])


def entries(value: object) -> list[tuple[object, object]]:
    """Return the keys and values of a mapping, or of a sequence of pairs."""
    if isinstance(value, dict):
        return list(value.items())
    pairs = (each if isinstance(each, tuple | list) else () for each in items_of(value))
    return [(each[0], each[1]) if len(each) == 2 else (MANY, MANY) for each in pairs]


def mapping(pairs: list[tuple[object, object]]) -> Names:
    made: Names = {}
    _Mapping(Paths(), made).add(pairs)
    return made


class _Mapping:
    """These are the methods of a dictionary that may hold unknowns."""

    def __init__(self, paths: Paths, names: Names) -> None:
        self._paths = paths
        self._names = names

    def get(self, key: object, default: object = None) -> object:
        found = looked_up(self._names, key)
        return default if found is MISSING else UNKNOWN if found is MANY else found

    def keys(self) -> object:
        return items_of(self._names)

    def values(self) -> object:
        return list(self._names.values())

    def items(self) -> object:
        return [MANY if value is MANY else (key, value) for key, value in self._names.items()]

    def copy(self) -> object:
        return dict(self._names)

    def clear(self) -> None:
        for key in list(self._names):
            self._paths.write(self._names, key, MISSING)

    def pop(self, key: object, default: object = MISSING) -> object:
        if (found := self.get(key, default)) is MISSING:
            raise raised(KeyError, repr(key))
        set_item(self._paths, self._names, key, MISSING)
        return found

    def setdefault(self, key: object, default: object = None) -> object:
        found = self.get(key, default)
        set_item(self._paths, self._names, key, found)
        return found

    def update(self, other: object = (), /, **more: object) -> None:
        self.add([*entries(other), *more.items()])

    def add(self, pairs: list[tuple[object, object]]) -> None:
        for key, value in pairs:
            is_there = value is MANY and key is not MANY and self._names.get(key, MANY) is not MANY
            set_item(self._paths, self._names, key, UNKNOWN if is_there else value)
