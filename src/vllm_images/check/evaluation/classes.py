"""A class works out its ancestors and each of its members when they are first needed."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from vllm_images.check.evaluation.lazy import lazy
from vllm_images.check.evaluation.modules import settle
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    Frame,
    Hint,
    Instance,
    IntMember,
    Keywords,
    Names,
    TextMember,
    Unknown,
)
from vllm_images.check.python.statements import touched

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine
    from vllm_images.check.evaluation.records import Declared

# These ancestors from other packages add no attribute that vLLM asks about.
_INERT = ("typing.", "typing_extensions.", "abc.", "enum.", "torch.nn.Module")


class Class:
    def __init__(self, machine: Machine, node: ast.ClassDef, frame: Frame) -> None:
        self.machine = machine
        self.node = node
        self.frame = frame  # in which it was defined
        self.name = node.name
        self.names: Names = {}
        self.dataclass: Keywords | None = None  # the decorator's options, if it is one
        self.declared: dict[str, Declared] | None = None  # its fields, once they are needed
        self.statements: dict[str, list[ast.stmt]] = {}
        self.annotations: dict[str, ast.expr] = {}
        for statement in node.body:
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                self.annotations[statement.target.id] = statement.annotation
            for name in touched(statement):
                self.statements.setdefault(name, []).append(statement)

    def __repr__(self) -> str:
        return self.name

    @lazy
    def bases(self) -> list[object]:
        self.bases = [UNKNOWN]  # for a class that is its own ancestor
        with self.machine.paths.apart():
            found = [self.machine.value(each, self.frame) for each in self.node.bases]
        return [each.origin if isinstance(each, Hint) else each for each in found]

    @lazy
    def mro(self) -> list[object]:
        self.mro = [self, UNKNOWN]
        lines = [each.mro[:] if isinstance(each, Class) else [each] for each in self.bases]
        lines, order = [*lines, self.bases[:]], list[object]([self])
        while lines := [line for line in lines if line]:
            free = (a[0] for a in lines if not any(a[0] in b[1:] for b in lines))
            order.append(next(free, lines[0][0]))
            lines = [[each for each in line if each != order[-1]] for line in lines]
        return order

    @lazy
    def lineage(self) -> list[Class]:
        return [each for each in self.mro if isinstance(each, Class)]

    @lazy
    def foreign(self) -> list[str]:
        """Return the names of the ancestors that are not read."""
        return [each.name for each in self.mro if isinstance(each, Unknown)]

    @lazy
    def is_enum(self) -> bool:
        return any(name.startswith("enum.") for name in self.foreign)

    @property
    def is_protocol(self) -> bool:
        return any(str(each).endswith(".Protocol") for each in self.bases)

    @lazy
    def members(self) -> dict[str, Instance]:
        """Return an enum's members by name."""
        self.members = {}
        assigned = (n for n, s in self.statements.items() if not isinstance(s[0], ast.FunctionDef))
        for number, name in enumerate([each for each in assigned if each[0] != "_"], 1):
            value, is_text = self.own(name), str in self.mro or "enum.StrEnum" in self.foreign
            if value == Unknown("enum.auto()"):
                value = name.lower() if is_text else number
            kind: type[Instance] = TextMember if is_text and isinstance(value, str) else Instance
            if "enum.IntEnum" in self.foreign and isinstance(value, int):
                kind = IntMember
            self.members[name] = kind(self, {"name": name, "value": value})
        return self.members

    def own(self, name: str) -> object:
        """Return what the class's own body binds to a name, or MISSING."""
        if name not in self.names:
            value = self.machine.world.given(self.frame.module.name, f"{self.name}.{name}")
            if value is MISSING and name in self.statements:
                self.names[name] = MISSING  # the body then sees the module's name
                frame = Frame(self.frame.module, self.frame, cls=self)
                value = settle(self.machine, self.statements[name], frame, name)
            self.names[name] = value
        return self.names[name]

    def find(self, name: str, after: Class | None = None) -> object:
        """Return a member of the class or an ancestor: MANY if it may have one, else MISSING."""
        for each in self.mro[self.mro.index(after) + 1 if after in self.mro else 0 :]:
            if isinstance(each, Class):
                if (value := each.own(name)) is not MISSING:
                    return value
            elif isinstance(each, Unknown) and not each.name.startswith(_INERT):
                return self._surely(name, each)
        return MISSING

    def _surely(self, name: str, unread: Unknown) -> object:
        later = (each for each in self.mro[self.mro.index(unread) :] if isinstance(each, Class))
        return MANY if all(each.own(name) is MISSING for each in later) else UNKNOWN
