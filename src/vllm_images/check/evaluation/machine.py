"""A machine holds the state of one evaluation."""

from __future__ import annotations

import ast
import collections
from collections.abc import Callable, Iterable
from typing import Protocol

from vllm_images.check.evaluation import calls, objects, operators
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.expressions import EXPRESSIONS
from vllm_images.check.evaluation.library import library
from vllm_images.check.evaluation.modules import Imported, Module, Text
from vllm_images.check.evaluation.paths import Paths
from vllm_images.check.evaluation.statements import STATEMENTS, other
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    Frame,
    Function,
    GaveUp,
    Instance,
    Keywords,
    Names,
    Raised,
    Unknown,
)

_MOST_STEPS = 500_000  # over ten times what vLLM's start takes


class World(Protocol):
    """A world says which source there is, and what stands in for some of it."""

    def text(self, module: str) -> tuple[str, Text] | None:
        """Return a module's path and text, or None if it is not to be read."""

    def given(self, module: str, name: str) -> object:
        """Return what stands in for a module's name or a CLASS.MEMBER, or MISSING."""


class Machine:
    def __init__(self, world: World) -> None:
        self.world = world
        self.paths = Paths()
        self.library = library(self)
        self.clues: collections.deque[str] = collections.deque(maxlen=40)
        self.stack: list[Function] = []
        self.steps = 0
        self._modules: dict[str, Module | None] = {}
        self._started: list[object] = []

    def reset(self) -> None:
        self.paths.undo(0)
        self.paths.lost.clear()
        self._started.clear()
        self.steps = 0

    def module(self, name: str) -> object:
        if name not in self._modules:
            found = self.world.text(name)
            self._modules[name] = Module(self, name, *found) if found else None
        return self._modules[name] or self.foreign(name)

    def lazily(self, module: object) -> object:
        """Return a module that is read only if it is used."""
        return Imported(module=module) if isinstance(module, str) else UNKNOWN

    def submodule(self, package: Module, name: str) -> object:
        is_package = package.path.endswith("/__init__.py")
        return self.module(f"{package.name}.{name}") if is_package else None

    def foreign(self, name: str) -> object:
        """Return what we know of a name in a module that is not read."""
        module, _, own = name.rpartition(".")
        given = self.world.given(module, own)
        return self.library.get(name, Unknown(name)) if given is MISSING else given

    def find(self, module: str, name: str) -> object:
        """Return what `from MODULE import NAME` gives."""
        if (given := self.world.given(module, name)) is not MISSING:
            return given
        return self.attribute(self.module(module), name)

    def attribute(self, value: object, *names: str) -> object:
        for name in names:
            value = objects.attribute(self, value, name)
            value = UNKNOWN if value is MANY or value is MISSING else value
        return value

    def resolved(self, value: object) -> object:
        if not isinstance(value, Imported):
            return value
        with self.paths.apart():
            return self.find(value.module, value.name) if value.name else self.module(value.module)

    def value(self, node: ast.expr, frame: Frame) -> object:
        self.steps += 1
        evaluate = EXPRESSIONS.get(type(node))
        value = evaluate(self, node, frame) if evaluate else UNKNOWN
        if not isinstance(value, Unknown):
            return value
        if isinstance(value := self.resolved(value), Unknown):
            self.paths.doubts += 1
        return UNKNOWN if value is MANY else value

    def run(self, statements: Iterable[ast.stmt], frame: Frame) -> None:
        for node in statements:
            try:
                STATEMENTS.get(type(node), other)(self, node, frame)
            except Raised as error:
                if not error.place:
                    error.place = f"{frame.module.path}:{node.lineno}"
                    error.clues = list(reversed(self.clues))
                    error.callers = [each.name for each in self.stack]
                raise

    def call(
        self,
        function: object,
        arguments: list[object],
        keywords: Keywords | None = None,
        called: str = "",
    ) -> object:
        return calls.call(self, function, arguments, keywords or {}, called)

    def test(self, node: ast.expr, frame: Frame) -> bool | None:
        return self.truth(self.value(node, frame))

    def truth(self, value: object) -> bool | None:
        if isinstance(value, Instance):
            for name in ("__bool__", "__len__"):
                if (method := value.cls.find(name)) is not MISSING:
                    is_read = isinstance(method, Function)
                    return self.truth(self.call(method, [value])) if is_read else None
        return operators.plain_truth(value)

    def branch(
        self, truth: bool | None, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> object:
        if truth is None:
            return self.paths.either([then, otherwise])
        return then() if truth else otherwise()

    def items(self, value: object) -> list[object]:
        """Return what a loop over a value gives."""
        if isinstance(value, Class) and value.is_enum:
            value = list(value.members.values())
        items = operators.items_of(value)
        self.count(len(items))
        return items

    def count(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MOST_STEPS:
            raise GaveUp

    def is_fresh(self, iterator: object) -> bool:
        """Tell whether nothing has been taken from an iterator before now."""
        self._started.append(iterator)
        return sum(each is iterator for each in self._started) == 1

    def namespace(self, attributes: Names) -> Instance:
        """Return an object of no class in the source, with these attributes."""
        nowhere = Module(self, "", "", Text(b"", {"spans": [], "bindings": {}, "rebound": []}))
        (node,) = ast.parse("class Namespace: ...").body
        assert isinstance(node, ast.ClassDef)
        return Instance(Class(self, node, Frame(nowhere)), attributes)
