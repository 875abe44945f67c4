"""Allow for code that is not followed. It may change what it is given, and call it at any time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from vllm_images.check.evaluation import calls
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.values import (
    MANY,
    Field,
    Function,
    Instance,
    Lazy,
    Names,
    Native,
    Raised,
    Unknown,
    candidates,
    is_live,
    reachable,
    unknown_from,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

# Python calls these of its own accord, and they are there to have effects.
_SPECIAL = frozenset(
    """__enter__ __exit__ __call__ __iter__ __next__ __new__ __get__ __set__ __setattr__ __delattr__
    __setitem__ __delitem__""".split()
)


def escape(machine: Machine, values: Sequence[object]) -> None:
    paths = machine.paths
    if not (paths.lost or any(map(is_live, values))):
        return
    # The modules' own tables and functions count only where they are handed over themselves.
    handed = [*values, *(e for each in values if isinstance(each, Native) for e in each.holds)]
    inner = list(reachable([each for each in handed if id(each) in machine.constants]))
    reached = list(reachable([*values, *paths.lost], machine.constants)) + inner
    paths.lost.clear()
    paths.spend(len(reached))
    for each in reached:
        _forget(machine, each)
    code = [each for value in values for each in candidates(value) if isinstance(each, Function)]
    for each in reached:
        if isinstance(each, Lazy):
            machine.started[id(each)] = each
            paths.any_times(functools.partial(_run, machine, each.produce))
        elif isinstance(each, Instance | Class):
            code += (method for method in _methods(each) if isinstance(method, Function))
        elif isinstance(each, Function) and each.frame.is_local:
            code.append(each)
    for function in dict.fromkeys(code):
        if function.frame.is_local or id(function) not in machine.started:
            machine.started[id(function)] = function
            somehow = functools.partial(calls.call_somehow, machine, function)
            paths.any_times(functools.partial(_run, machine, somehow))


def _run(machine: Machine, code: Callable[[], object]) -> None:
    machine.escape(code())


def _forget(machine: Machine, value: object) -> None:
    paths = machine.paths
    if isinstance(value, Instance):
        if MANY not in value.attributes and machine.stack:
            machine.forgotten.setdefault(value, machine.stack[-1].name)
        for name, each in [*value.attributes.items(), (MANY, None)]:
            if not isinstance(each, Unknown):
                paths.write(value.attributes, name, MANY if name is MANY else unknown_from(each))
    elif isinstance(value, dict | Field):
        names: Names = value if isinstance(value, dict) else value.options
        for key in [*names, MANY]:
            paths.write(names, key, MANY)
    elif isinstance(value, list | set):
        paths.fill(value, [MANY])


def _methods(value: Instance | Class) -> Iterator[object]:
    """Yield the methods that other code may call, and that may change more than their object."""
    cls = value.cls if isinstance(value, Instance) else value
    for owner in cls.lineage if cls is not value or cls.frame.is_local else ():
        names = owner.statements if owner.frame.is_local else owner.statements.keys() & _SPECIAL
        yield from map(owner.own, sorted(names))


def taken(machine: Machine, lazy: Lazy) -> list[object]:
    """Return an iterator's items. As only some may be taken, its effects and errors are unsure."""
    if id(lazy) in machine.started and not lazy.is_view:
        machine.escape(lazy)
        return [MANY]
    machine.started[id(lazy)] = lazy
    mark = len(machine.paths.history)
    machine.paths.depth += 1
    try:
        items = lazy.produce()
    except Raised:
        machine.escape(lazy)
        items = [MANY]
    finally:
        machine.paths.depth -= 1
    machine.paths.blur(machine.paths.history[mark:])
    return items
