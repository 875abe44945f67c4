"""Follow several ways through the code, and keep only what all that come through agree on.

Every change to a name, an attribute or a container goes into a log, so that a way can be undone.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    GaveUp,
    Locals,
    Names,
    OneOf,
    Raised,
    is_live,
    same,
    unknown_from,
)
from vllm_images.net.threads import raise_if_cancelled

_MOST_STEPS = 1_000_000  # over ten times what vLLM's start takes
_MOST_SECONDS = 10  # of this thread's own work, for steps that are each slow
_MOST_ROUNDS = 8  # in which what a loop changes must settle
_NEW = object()
Container = Names | list[object] | set[object]


class Assignment(NamedTuple):
    container: Container
    key: object  # None for a list or a set, which changes as a whole
    old: object
    new: object


_change = functools.partial(tuple.__new__, Assignment)  # which is twice as quick
Place = tuple[int, object]
Changes = dict[Place, Assignment]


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
        self.log: list[Assignment] = []
        self.history: list[Assignment] = []  # also of the ways that were undone
        self.is_apart = False
        self.depth = 0  # of the branches and loops that are being followed
        self.lost: list[object] = []  # these went where they cannot be followed
        self.reset()

    def reset(self) -> None:
        self.undo(0)
        self.history.clear()
        self.lost.clear()
        self.steps = self._checked_at = 0
        self._deadline = time.thread_time() + _MOST_SECONDS

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps - self._checked_at > 500:
            self._checked_at = self.steps
            raise_if_cancelled()
            if self.steps > _MOST_STEPS or time.thread_time() > self._deadline:
                raise GaveUp

    def write(self, names: Names, key: object, value: object) -> None:
        if type(names) is Locals and names.depth == self.depth:
            _put(names, key, value)
        else:
            self._change(_change((names, key, names.get(key, MISSING), value)))

    def fill(self, container: list[object] | set[object], items: Iterable[object]) -> None:
        new = tuple(items)
        self.spend(len(new))
        self._change(Assignment(container, None, tuple(container), new))

    def note_new(self, names: Container) -> None:
        """Note that an object is made now, so that the ways without it have no say in it."""
        self._change(Assignment(names, _NEW, MISSING, MISSING))

    def lose(self, *values: object) -> None:
        self.lost += filter(is_live, values)

    def _change(self, change: Assignment) -> None:
        self.log.append(change)
        self.history.append(change)
        _put(change.container, change.key, change.new)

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
            self.depth += 1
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
            finally:
                self.depth -= 1
            self.undo(landing.mark)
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

    def any_times(self, way: Callable[[], object]) -> None:
        """Follow a way that may be taken again and again, until it changes nothing new."""
        known: set[Place] = set()
        for _ in range(_MOST_ROUNDS):
            mark = len(self.history)
            self.perhaps(way)
            if known >= (places := self.blur(self.history[mark:])):
                return
            known |= places
        raise GaveUp

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Work out something that holds on every way, such as a module's constant."""
        kept = self.log, self.history, self.lost, self.is_apart
        self.log, self.history, self.lost, self.is_apart = [], [], [], True
        try:
            yield
        finally:
            self.log, self.history, self.lost, self.is_apart = kept

    def undo(self, mark: int) -> None:
        while len(self.log) > mark:
            _put(*self.log.pop()[:3])

    def blur(self, changes: list[Assignment]) -> set[Place]:
        """Forget what these changes touched, as any may have been made, and return the names."""
        self.spend(len(changes))
        places: dict[Place, tuple[Assignment, list[object]]] = {}
        new = {id(each.container) for each in changes if each.key is _NEW}
        for each in (each for each in _lasting(changes) if id(each.container) not in new):
            _, values = places.setdefault((id(each.container), each.key), (each, [each.old]))
            values.append(each.new)
        for change, values in places.values():
            self._settle(change, [*values, UNKNOWN])
        # A list that the way makes anew would be another place each time.
        return {
            (id(c.container) if isinstance(c.container, Locals) else 0, c.key)
            for c, _ in places.values()
        }

    def common(self, values: list[object]) -> object:
        for each in values:
            if each is not values[0] and not same(values[0], each):
                are_lists = all(type(each) is list for each in values)
                return OneOf(holds=tuple(values)) if are_lists else unknown_from(*values)
        return values[0]

    def _arrive(self, landing: Landing, value: object) -> None:
        found: Changes = {}
        for each in _lasting(self.log[landing.mark :]):
            first = found.setdefault((id(each.container), each.key), each)
            if first is not each:
                found[id(each.container), each.key] = Assignment(*first[:3], each.new)
        self.spend(len(found) >> 2)
        landing.arrivals.append((value, found))

    def _merge(self, landing: Landing) -> object:
        self.undo(landing.mark)
        ways = [changes for _, changes in landing.arrivals]
        for place, change in {k: v for changes in ways for k, v in changes.items()}.items():
            made_it = [way for way in ways if (place[0], _NEW) in way] or ways
            self._settle(change, [w[place].new if place in w else change.old for w in made_it])
        return self.common([value for value, _ in landing.arrivals])

    def _settle(self, change: Assignment, values: list[object]) -> None:
        if change.key is _NEW:
            self.note_new(change.container)
            return
        if not isinstance(change.container, dict):
            self._settle_items(change.container, [v for v in values if isinstance(v, tuple)])
            return
        if isinstance(change.container, Locals) and change.container.is_shared:
            values = [each for each in values if each is not MISSING] or values
        value = self.common(values)
        may_lack = value is not MISSING and any(v is MISSING or v is MANY for v in values)
        if may_lack and not isinstance(change.container, Locals):
            self.lose(value)
            value = MANY
        self.write(change.container, change.key, value)

    def _settle_items(
        self, container: list[object] | set[object], versions: list[tuple[object, ...]]
    ) -> None:
        """Keep the items that every version starts with."""
        columns = zip(*versions, strict=False)
        alike = itertools.takewhile(lambda each: all(same(each[0], e) for e in each), columns)
        kept = [each[0] for each in alike]
        rest = [item for each in versions for item in each[len(kept) :]]
        self.lose(*rest)
        self.fill(container, [*kept, MANY] if rest and MANY not in kept[-1:] else kept)


def _lasting(changes: list[Assignment]) -> list[Assignment]:
    return [each for each in changes if not (type(each[0]) is Locals and each[0].is_over)]


def _put(container: Container, key: object, value: object) -> None:
    if key is _NEW:
        return
    if not isinstance(container, dict):
        assert isinstance(value, tuple)
        container.clear()
        container.extend(value) if isinstance(container, list) else container.update(value)
    elif value is MISSING:
        container.pop(key, None)
    else:
        container[key] = value
