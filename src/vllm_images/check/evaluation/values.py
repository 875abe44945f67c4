"""These are the values of an evaluation, beside Python's own numbers, texts and containers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm_images.check.evaluation.classes import Class
    from vllm_images.check.evaluation.modules import Module
    from vllm_images.check.evaluation.paths import Landing

Names = dict[object, object]
Keywords = dict[str, object]


@dataclass(frozen=True)
class Unknown:
    name: str = ""  # of something in a package that is not read, such as torch.cuda
    truth: bool | None = None

    def __repr__(self) -> str:
        return self.name or "…"


class _Many(Unknown):
    """As an item or a key this stands for any number of them; as a value, for one or none."""


class _Missing:
    pass


UNKNOWN, MANY, MISSING = Unknown(), _Many(), _Missing()
SCALARS = (str, int, float, bytes, type(None))
SEQUENCES = (list, tuple, set, frozenset, range)


@dataclass(frozen=True)
class Constant:
    """This is a value of another package that equals only itself, such as a dtype."""

    name: str

    def __repr__(self) -> str:
        return self.name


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
    names: Names = field(default_factory=dict)
    outer_names: set[str] = field(default_factory=set)  # declared nonlocal
    returns: Landing | None = None
    loops: list[tuple[Landing, Landing]] = field(default_factory=list)  # for break and continue
    cleanups: list[tuple[list[ast.stmt], int]] = field(
        default_factory=list
    )  # with the loops' depth
    handling: Raised | None = None


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.Lambda
    frame: Frame  # in which it was defined
    decorators: Collection[str] = ()
    is_generator: bool | None = None  # known once its body is read

    @property
    def name(self) -> str:
        own = "<lambda>" if isinstance(self.node, ast.Lambda) else self.node.name
        return f"{self.frame.cls.name}.{own}" if self.frame.cls else own


@dataclass(frozen=True, eq=False)
class Partial:
    """This is a bound method, or a function with some of its arguments."""

    function: object
    arguments: list[object]
    keywords: Keywords


@dataclass(frozen=True)
class Native:
    """Our own code answers for this function."""

    run: Callable[..., object]


@dataclass(frozen=True)
class Hint:
    """This is an annotation such as list[int]. Its origin is a type, or a name from `typing`."""

    origin: object
    arguments: tuple[object, ...]


@dataclass(frozen=True, eq=False)
class Field:
    default: object = MISSING
    factory: object = MISSING
    options: Keywords = field(default_factory=dict)  # init, and bounds such as ge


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
        self.flag = ""  # whose value was being read, where the caller knows that


class GaveUp(Exception):
    """The evaluation passed its limit of steps."""


def raised(kind: type[BaseException], message: str) -> Raised:
    return Raised(Error(kind.__mro__, message))


def is_known(value: object) -> bool:
    """Tell whether a value holds no unknown, at any depth of its containers."""
    if isinstance(value, SCALARS):
        return True
    if isinstance(value, dict):
        return MANY not in value and all(map(is_known, value.values()))
    if isinstance(value, SEQUENCES):
        return all(map(is_known, value))
    return not isinstance(value, Unknown)


def same(one: object, other: object) -> bool:
    """Tell whether either value can stand for the other."""
    if one is other:
        return True
    if type(one) is not type(other) or isinstance(one, Instance):
        return False
    return isinstance(one, (*SCALARS, *SEQUENCES, dict, Unknown, Hint, Constant)) and one == other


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
