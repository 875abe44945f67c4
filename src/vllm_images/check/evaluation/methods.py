"""Answer for the methods of texts, numbers and containers."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from vllm_images.check.evaluation.operators import as_key, computed, items_of, looked_up
from vllm_images.check.evaluation.values import (
    LARGEST,
    MANY,
    MISSING,
    UNKNOWN,
    GaveUp,
    Lazy,
    Names,
    Native,
    is_known,
    raised,
    shown,
    unknown_from,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

_LONGEST_TABLE = 256
_ADDING = ("append", "add", "extend", "update")
_CHANGING = frozenset(
    "insert remove pop clear sort reverse discard difference_update intersection_update".split()
)
_PURE = frozenset(
    """startswith endswith lower upper casefold strip lstrip rstrip split rsplit partition
    rpartition removeprefix removesuffix replace join find count index isdigit isdecimal bit_length
    bit_count is_integer union intersection difference issubset issuperset isdisjoint""".split()
)


def method_of(machine: Machine, value: object, name: str) -> object:
    run: Callable[..., object] | None = None
    if isinstance(value, dict):
        run = None if name.startswith("_") else getattr(_Mapping(machine, value), name, None)
    elif isinstance(value, list | set) and (name in _CHANGING or name in _ADDING):
        run = functools.partial(_changed, machine, value, name)
    elif name == "copy":
        run = functools.partial(copy.copy, value)
    elif name in _PURE:
        run = functools.partial(pure, machine, getattr(type(value), name), value)
    return Native(run, (value,)) if run else unknown_from(value)


def pure(
    machine: Machine, function: Callable[..., object], *given: object, **more: object
) -> object:
    """Call one of Python's pure functions, which can call none of the source's."""
    if "key" in more:
        machine.escape(more["key"])
    return computed(function, *map(machine.listed, given), **more)


def _changed(
    machine: Machine,
    container: list[object] | set[object],
    name: str,
    *given: object,
    **more: object,
) -> object:
    paths = machine.paths
    if name in _ADDING and len(given) == 1:
        added = list(given) if name in ("append", "add") else machine.items(given[0])
        if len(container) + len(added) > LARGEST:
            raise GaveUp
        paths.fill(
            container,
            [*container, *(added if isinstance(container, list) else as_set(machine, added))],
        )
        return None
    changed = copy.copy(container)
    result = pure(machine, getattr(type(container), name), changed, *given, **more)
    if result == UNKNOWN:
        machine.escape(container, *given)
    else:
        paths.fill(container, changed)
    return result


def as_set(machine: Machine, items: list[object]) -> set[object]:
    machine.paths.lose(*(each for each in items if as_key(each) is MANY))
    return set(map(as_key, items))


def set_item(machine: Machine, container: object, key: object, value: object) -> None:
    """Store a value under a key. MISSING deletes it."""
    paths = machine.paths
    if isinstance(container, dict) and as_key(key) is not MANY:
        paths.write(container, key, value)
    elif isinstance(container, dict):
        paths.lose(key, value, *container.values())
        paths.spend(len(container))
        for each in [*container, MANY]:
            is_there = each is not MANY and container[each] is not MANY and value is not MISSING
            paths.write(container, each, UNKNOWN if is_there else MANY)
    elif isinstance(container, list) and type(key) is int and 0 <= key < len(container):
        # Each store is logged with a copy of the list, so a long table is not filled in.
        if len(container) > _LONGEST_TABLE or MANY in container[: key + 1]:
            return machine.escape(container, value)
        new = [] if value is MISSING else [value]
        paths.fill(container, [*container[:key], *new, *container[key + 1 :]])
    else:
        machine.escape(container, value)
    return None


def entries(machine: Machine, value: object) -> list[tuple[object, object]]:
    """Return the keys and values of a mapping, or of a sequence of pairs."""
    if isinstance(value, dict):
        machine.paths.spend(len(value))
        return list(value.items())
    pairs = (machine.items(each) for each in machine.items(value))
    return [
        (e[0], e[1]) if len(e) == 2 and not any(p is MANY for p in e) else (MANY, MANY)
        for e in pairs
    ]


def mapping(machine: Machine, pairs: list[tuple[object, object]]) -> Names:
    made: Names = {}
    log, history = len(machine.paths.log), len(machine.paths.history)
    _Mapping(machine, made)._add(pairs)
    del machine.paths.log[log:], machine.paths.history[history:]  # it has no earlier state
    return made


class _Mapping:
    """These are the methods of a dictionary that may hold unknowns."""

    def __init__(self, machine: Machine, names: Names) -> None:
        self._machine = machine
        self._names = names

    def get(self, key: object, default: object = None) -> object:
        found = looked_up(self._names, key)
        if found is MANY:
            return unknown_from(default, *([] if is_known(key) else self._names.values()))
        return default if found is MISSING else found

    def keys(self) -> object:
        return self._view(lambda: items_of(self._names))

    def values(self) -> object:
        return self._view(lambda: list(self._names.values()))

    def items(self) -> object:
        return self._view(lambda: [MANY if v is MANY else (k, v) for k, v in self._names.items()])

    def copy(self) -> object:
        return dict(self._names)

    def clear(self) -> None:
        for key in list(self._names):
            self._machine.paths.write(self._names, key, MISSING)

    def pop(self, key: object, default: object = MISSING) -> object:
        if (found := self.get(key, default)) is MISSING:
            raise raised(KeyError, shown(key, repr))
        set_item(self._machine, self._names, key, MISSING)
        return found

    def setdefault(self, key: object, default: object = None) -> object:
        found = self.get(key, default)
        set_item(self._machine, self._names, key, found)
        return found

    def update(self, other: object = (), /, **more: object) -> None:
        self._add([*entries(self._machine, other), *more.items()])

    def _add(self, pairs: list[tuple[object, object]]) -> None:
        for key, value in pairs:
            is_there = value is MANY and key is not MANY and self._names.get(key, MANY) is not MANY
            set_item(self._machine, self._names, key, UNKNOWN if is_there else value)

    def _view(self, produce: Callable[[], list[object]]) -> Lazy:
        return Lazy(produce, [self._names], is_view=True)
