"""Follow several ways through the code, and keep only what all that come through agree on.

Every change to a name, an attribute or a container goes into a log, so that a way can be undone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    Instance,
    Names,
    Raised,
    same,
)

Container = Names | list[object] | set[object]


class Change(NamedTuple):
    container: Container
    key: object  # None for a list or a set, which changes as a whole
    old: object
    new: object


Changes = dict[tuple[int, object], Change]


@dataclass(eq=False)
class Landing:
    """Ways meet here: after a branch, or where a return, a break or a continue leads."""

    mark: int
    arrivals: list[tuple[object, Changes]] = field(default_factory=list)


class Jump(Exception):
    def __init__(self, landing: Landing, value: object = None) -> None:
        self.landing = landing
        self.value = value


class DeadEnd(Exception):
    """Every way has already jumped to a landing further out."""


Way = Callable[[Landing], object]


class Paths:
    def __init__(self) -> None:
        self.log: list[tuple[Container, object, object]] = []
        self.is_apart = False
        self.doubts = 0  # counts what may have raised an error unseen
        self.lost: list[Instance] = []  # an unknown value may be one of these

    def write(self, names: Names, key: object, value: object) -> None:
        self.log.append((names, key, names.get(key, MISSING)))
        _put(names, key, value)

    def fill(self, container: list[object] | set[object], items: Iterable[object]) -> None:
        self.log.append((container, None, tuple(container)))
        _put(container, None, tuple(items))

    def follow(self, way: Way) -> object:
        """Follow one way, which may send some of its branches straight to its end."""
        landing = Landing(len(self.log))
        try:
            value = way(landing)
        except Jump as jump:
            if jump.landing is landing:
                value = jump.value
            elif not landing.arrivals:
                raise
            else:
                self._arrive(jump.landing, jump.value)
                return self._merge(landing)
        except (Raised, DeadEnd):
            if not landing.arrivals:
                raise
            self.doubts += 1
            return self._merge(landing)
        if not landing.arrivals:
            return value
        self._arrive(landing, value)
        return self._merge(landing)

    def either(self, ways: Iterable[Callable[[], object]]) -> object:
        """Follow each way from the same state. One that raises drops out, unless all do."""
        landing, failed = Landing(len(self.log)), Landing(len(self.log))
        errors, has_left = [], False
        for way in ways:
            try:
                self._arrive(landing, way())
            except Jump as jump:
                self._arrive(jump.landing, jump.value)
                has_left = True
            except DeadEnd:
                has_left = True
            except Raised as error:
                self._arrive(failed, None)
                errors.append(error.with_traceback(None))  # or it keeps every frame in a cycle
            self.undo(landing.mark)
        if len(errors) > 1 or (errors and (landing.arrivals or has_left)):
            self.doubts += 1
        if landing.arrivals:
            return self._merge(landing)
        if has_left:
            raise DeadEnd
        self._merge(failed)
        raise errors[0]

    def perhaps(self, way: Callable[[], object]) -> object:
        """Follow a way that may not be taken, and return its value if it is."""
        values: list[object] = []
        self.either([lambda: values.append(way()), lambda: None])
        return values[0] if values else UNKNOWN

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Work out something that holds on every way, such as a module's constant."""
        kept = self.log, self.doubts, self.is_apart
        self.log, self.is_apart = [], True
        try:
            yield
        finally:
            self.log, self.doubts, self.is_apart = kept

    def changes(self, mark: int) -> Changes:
        found: Changes = {}
        for container, key, old in self.log[mark:]:
            if (id(container), key) not in found:
                is_dict = isinstance(container, dict)
                new = container.get(key, MISSING) if isinstance(container, dict) else None
                found[id(container), key] = Change(
                    container, key, old, new if is_dict else tuple(container)
                )
        return found

    def undo(self, mark: int) -> None:
        while len(self.log) > mark:
            _put(*self.log.pop())

    def blur(self, changes: Changes) -> None:
        """Forget whatever these changes touched, as they may have been made in part."""
        for change in changes.values():
            self._settle(change, [change.old, UNKNOWN])

    def forget(self, value: object, seen: set[int]) -> None:
        """Forget all that a value holds, as code that cannot be read may have changed it."""
        names = value.attributes if isinstance(value, Instance) else value
        if id(value) in seen or (isinstance(value, Instance) and value.cls.is_enum):
            return
        seen.add(id(value))
        if isinstance(names, dict | list | set | tuple):
            for each in list(names.values() if isinstance(names, dict) else names):
                self.forget(each, seen)
        if isinstance(names, dict):
            for key in [*names, MANY]:
                self.write(names, key, MANY)
        elif isinstance(names, list | set):
            self.fill(names, [MANY])

    def _arrive(self, landing: Landing, value: object) -> None:
        landing.arrivals.append((value, self.changes(landing.mark)))

    def _merge(self, landing: Landing) -> object:
        self.undo(landing.mark)
        ways = [changes for _, changes in landing.arrivals]
        for place, change in {k: v for changes in ways for k, v in changes.items()}.items():
            self._settle(change, [way[place].new if place in way else change.old for way in ways])
        return self._common([value for value, _ in landing.arrivals])

    def _settle(self, change: Change, values: list[object]) -> None:
        value = self._common(values)
        if isinstance(change.container, dict):
            is_doubtful = value is UNKNOWN and any(v is MISSING or v is MANY for v in values)
            self.write(change.container, change.key, MANY if is_doubtful else value)
        elif isinstance(value, tuple):
            self.fill(change.container, value)
        else:
            self.fill(change.container, [MANY])

    def _common(self, values: list[object]) -> object:
        if all(same(values[0], each) for each in values[1:]):
            return values[0]
        self.lost += [each for each in values if isinstance(each, Instance)]
        return UNKNOWN


def _put(container: Container, key: object, value: object) -> None:
    if not isinstance(container, dict):
        assert isinstance(value, tuple)
        container.clear()
        container.extend(value) if isinstance(container, list) else container.update(value)
    elif value is MISSING:
        container.pop(key, None)
    else:
        container[key] = value
