"""These are the values of an evaluation, beside Python's own numbers, texts and containers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm_images.check.evaluation.classes import Class
    from vllm_images.check.evaluation.modules import Module
    from vllm_images.check.evaluation.paths import Landing

Names = dict[object, object]
Keywords = dict[str, object]
LARGEST = 10_000  # items or characters of one value, so that no source can exhaust memory or time
__all__ = ["lazy"]


if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy:
        """This is a property that is worked out on first use, and then kept."""

        def __init__(self, work_out: Callable[[object], object]) -> None:
            self.work_out = work_out

        def __get__(self, instance: object, owner: type) -> object:
            value = vars(instance)[self.work_out.__name__] = self.work_out(instance)
            return value


@dataclass(frozen=True)
class Unknown:
    name: str = ""  # of something in a package that is not read, such as torch.cuda
    truth: bool | None = None
    holds: tuple[object, ...] = field(default=(), compare=False)  # it may be these, or use them

    def __repr__(self) -> str:
        return self.name or "…"


class _Many(Unknown):
    """As an item or a key this stands for any number of them; as a value, for one or none."""


class OneOf(Unknown):
    """This is one of the lists that it holds."""


class Vague(Unknown):
    """Only some of this text is known, which is enough for a message."""

    def __init__(self, text: str) -> None:
        self.__dict__["text"] = text

    def __repr__(self) -> str:
        return str(self.__dict__["text"])


class Lazy(Unknown):
    """This is an iterator or a view, whose items are worked out when something takes them."""

    def __init__(
        self, produce: Callable[[], list[object]], reads: Iterable[object], is_view: bool = False
    ) -> None:
        vars(self).update(produce=produce, reads=tuple(reads), is_view=is_view)

    produce: Callable[[], list[object]]
    reads: tuple[object, ...]
    is_view: bool  # it can be gone through again


class _Missing:
    pass


class Locals(Names):
    """These are a function's variables. To read one that is not there would end the function."""

    # Where no closure sees them, changes need no log outside the function's own branches and loops.
    depth = -1  # of those, at the function's top
    is_over = False
    is_shared = False  # a closure may read them


UNKNOWN, MANY, MISSING = Unknown(), _Many(), _Missing()
SCALARS = (str, int, float, bytes, type(None))
SEQUENCES = (list, tuple, set, frozenset, range)
CONTAINERS = (*SEQUENCES, dict)
DATA = (*SCALARS, *CONTAINERS)


@dataclass(frozen=True)
class Constant:
    """This is a value of another package that equals only itself, such as a dtype."""

    name: str

    def __repr__(self) -> str:
        return self.name


class Definition:
    """This is a class or a function of the source. It equals only itself."""


class Instance:
    def __init__(self, cls: Class, attributes: Names | None = None) -> None:
        self.cls = cls
        self.attributes = attributes or {}

    def __repr__(self) -> str:
        return f"{self.cls.name}.{self.attributes['name']}" if self.cls.is_enum else "…"


class IntMember(int, Instance):
    """This is a member of an IntEnum, which also counts as its number."""

    def __new__(cls, _: Class, attributes: Names) -> IntMember:
        return int.__new__(cls, str(attributes["value"]))


class TextMember(str, Instance):
    """This is a member of an enum of texts, which also counts as its text."""

    def __new__(cls, _: Class, attributes: Names) -> TextMember:
        return str.__new__(cls, attributes["value"])


@dataclass(eq=False)
class Frame:
    module: Module
    parent: Frame | None = None
    function: Function | None = None
    cls: Class | None = None  # whose body this is
    names: Locals = field(default_factory=Locals)
    outer_names: dict[str, bool] = field(default_factory=dict)  # true if nonlocal, false if global
    returns: Landing | None = None
    loops: list[tuple[Landing, Landing]] = field(default_factory=list)  # for break and continue
    cleanups: list[tuple[list[ast.stmt], int]] = field(
        default_factory=list
    )  # with the loops' depth
    handling: Raised | None = None

    @property
    def is_local(self) -> bool:
        return self.function is not None or (self.parent is not None and self.parent.is_local)


@dataclass(eq=False, repr=False)
class Function(Definition):
    node: ast.FunctionDef | ast.Lambda
    frame: Frame  # in which it was defined
    decorators: frozenset[str] = frozenset()  # of those that are known by name
    defaults: dict[ast.expr, object] = field(default_factory=dict)

    @property
    def name(self) -> str:
        own = "<lambda>" if isinstance(self.node, ast.Lambda) else self.node.name
        return f"{self.frame.cls.name}.{own}" if self.frame.cls else own


@dataclass(eq=False, slots=True)
class Partial:
    """This is a bound method, or a function with some of its arguments."""

    function: object
    arguments: list[object]
    keywords: Keywords


@dataclass(eq=False, slots=True)
class Native:
    """Our own code answers for this function."""

    run: Callable[..., object]
    holds: tuple[object, ...] = ()  # the value whose method it is


@dataclass(frozen=True)
class Hint:
    """This is an annotation such as list[int]. Its origin is a type, or a name from `typing`."""

    origin: object
    arguments: tuple[object, ...]


@dataclass(frozen=True, eq=False)
class Field:
    default: object = MISSING
    factory: object = MISSING
    options: Names = field(default_factory=dict)  # init, and bounds such as ge
    is_pydantic: bool = False


@dataclass(frozen=True, eq=False)
class Error:
    kinds: tuple[object, ...]  # its class and that class's ancestors
    message: str

    def __repr__(self) -> str:
        return self.message


class Raised(Exception):
    """The source raises an error on this way through it."""

    def __init__(self, error: Error) -> None:
        self.error = error
        self.place = ""  # the file and line
        self.clues: list[str] = []  # the attributes that were read last, the latest first
        self.callers: list[str] = []


class GaveUp(Exception):
    """The evaluation passed one of its limits, or met a statement that it does not know."""


_INERT = {*SCALARS, bool, range, type, Constant, Hint, _Missing, _Many}


def raised(kind: type[BaseException], message: str) -> Raised:
    return Raised(Error(kind.__mro__, message))


def is_known(value: object) -> bool:
    """Tell whether Python's own comparisons, hashes and texts are right for a value."""
    if isinstance(value, SCALARS):
        return True
    pending, left = [value], LARGEST
    while pending:
        each = pending.pop()
        if isinstance(each, SCALARS):
            left -= len(each) >> 6 if isinstance(each, str | bytes) else 0
        elif isinstance(each, CONTAINERS):
            parts = [*each, *each.values()] if isinstance(each, dict) else each
            pending += parts
            left -= len(parts)
        elif isinstance(each, Instance):
            if not each.cls.compares_by_identity:
                return False
        elif not isinstance(each, type | Constant | Definition):
            return False
        if left < 0:
            raise GaveUp
    return True


def shown(value: object, show: Callable[[object], str] = str) -> str:
    """Return a value's text, for a message."""
    value = value.holds[0] if isinstance(value, OneOf) else value
    if type(value) is list and not is_known(value):
        value = [str(e) if type(e) is Vague else e for e in value if e is not MANY] or [MANY]
    has_text = isinstance(value, Unknown | Error | Instance) or is_known(value)
    return show(value)[:LARGEST] if has_text else "…"


def same(one: object, other: object) -> bool:
    """Tell whether either value can stand for the other, which two lists never can."""
    if type(one) is tuple and type(other) is tuple:
        return len(one) == len(other) and all(map(_same, one, other))
    return _same(one, other)


def _same(one: object, other: object) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    is_value = isinstance(one, (SCALARS, Unknown, Constant))
    return is_value and not (is_live(one) or is_live(other)) and one == other


def is_live(value: object) -> bool:
    """Tell whether code that gets a value could change something through it."""
    if type(value) in _INERT:
        return False
    if isinstance(value, Unknown):
        return bool(value.holds) or type(value) is Lazy
    return not (isinstance(value, Instance) and value.cls.is_enum)


def unknown_from(*values: object) -> Unknown:
    """Return an unknown that may be any of these values, or a part of one."""
    holds = tuple(filter(is_live, values))
    return Unknown(holds=holds) if holds else UNKNOWN


def candidates(value: object) -> Iterator[object]:
    """Yield what an unknown holds, through any other unknowns."""
    pending, seen = [value], set[int]()
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            if isinstance(each, Unknown) and not isinstance(each, Lazy):
                pending += each.holds
            else:
                yield each


def may_be_code(value: object) -> bool:
    """Tell whether an unknown may be a function or a descriptor that the source defines."""
    return any(
        isinstance(each, Function | Partial | Native)
        or (isinstance(each, Instance) and not each.cls.is_plain)
        for each in candidates(value)
    )


def reachable(values: Iterable[object], but: Container[int] = ()) -> Iterator[object]:
    """Yield these values and all that they hold, each once, but for those with certain ids."""
    pending, seen = list(values), dict[int, object]()
    while pending:
        if is_live(each := pending.pop()) and id(each) not in seen and id(each) not in but:
            seen[id(each)] = each
            if isinstance(each, Instance):
                pending += each.attributes.values()
            elif isinstance(each, dict):
                pending += [*each, *each.values()]
            elif isinstance(each, SEQUENCES):
                pending += each
            elif isinstance(each, Unknown | Native):
                pending += each.holds
            elif isinstance(each, Partial):
                pending += [each.function, *each.arguments, *each.keywords.values()]
            yield each


def as_value(answer: bool | None) -> object:
    return UNKNOWN if answer is None else answer


def any_of(answers: Iterable[bool | None]) -> bool | None:
    result: bool | None = False
    for answer in answers:
        if answer:
            return True
        result = None if answer is None else result
    return result


def all_of(answers: Iterable[bool | None]) -> bool | None:
    return negated(any_of(map(negated, answers)))


def negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer
