"""Follow names and type annotations through a tree's modules, reading only those on the way."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_images.check.python.modules import Modules, absolute
from vllm_images.check.python.outline import ClassOutline, Definition, Outline, empty_outline
from vllm_images.check.python.syntax import TypeTree

_MAX_HOPS = 24
_TRANSPARENT = ("Union", "Optional", "SkipValidation", "InitVar", "Final")
_COLLECTIONS = ("list", "set", "tuple", "List", "Set", "Tuple", "Sequence")
_BUILTIN = re.compile("bool|int|float|str|dict|list|set|tuple|type|object|bytes")


class Symbol(NamedTuple):
    module: str
    name: str
    definition: Definition | None  # None is for a name from outside vLLM


class ClassSymbol(NamedTuple):
    module: str
    name: str
    body: ClassOutline


@dataclass
class Hints:
    """Hints say what an annotation allows."""

    kinds: set[str] = field(default_factory=set)  # bool, int, str, list, unknown, ...
    choices: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)  # of an enum
    configs: list[ClassSymbol] = field(default_factory=list)
    items: Hints | None = None


class Symbols(Modules):
    def outline(self, module: str) -> Outline:
        """Return the module's outline, which is empty if it is missing or cannot be parsed."""
        return self.parsed(module) or empty_outline()

    def absolute(self, module: str, imported: str) -> str:
        """Return the module that `from IMPORTED import ...` means in a module."""
        return absolute(self.source(module)[0], imported)

    def lookup(self, module: str, name: str, hops: int = 0) -> Iterator[Symbol]:
        """Yield every definition of a name, as an `if` and its `else` may each give one."""
        if module.partition(".")[0] != "vllm":
            yield Symbol(module, name, None)
        elif hops < _MAX_HOPS:
            first, _, rest = name.partition(".")
            known = self.outline(module)["definitions"]
            for each in known.get(first, []):
                if each[0] != "import":
                    yield Symbol(module, name, each)
                elif onward := ".".join(filter(None, [each[2], rest])):
                    yield from self.lookup(self.absolute(module, each[1]), onward, hops + 1)
            for starred in self.imported(module, [] if first in known else known.get("*", [])):
                if starred.startswith("vllm."):
                    yield from self.lookup(starred, name, hops + 1)
            if first not in known and rest:  # a submodule
                yield from self.lookup(f"{module}.{first}", rest, hops + 1)

    def imported(self, module: str, definitions: Iterable[Definition]) -> list[str]:
        return [self.absolute(module, each[1]) for each in definitions if each[0] == "import"]

    def find_class(self, module: str, name: str) -> ClassSymbol | None:
        for found in self.lookup(module, name):
            if found.definition and found.definition[0] == "class":
                return ClassSymbol(found.module, found.name, found.definition[1])
        return None

    def lineage(self, cls: ClassSymbol, depth: int = 0) -> list[ClassSymbol]:
        """Return a class, then its ancestors in vLLM."""
        names = cls.body["bases"] if depth < _MAX_HOPS else []
        bases = [base for name in names if (base := self.find_class(cls.module, name))]
        return [cls, *(up for base in bases if base != cls for up in self.lineage(base, depth + 1))]

    def fields(self, cls: ClassSymbol) -> dict[str, tuple[str, TypeTree]]:
        """Return each field's annotation, with the module in which to read it."""
        return {
            name: (owner.module, annotation)
            for owner in reversed(self.lineage(cls))
            for name, annotation in owner.body["fields"].items()
        }

    def hints(self, module: str, annotation: TypeTree) -> Hints:
        hints = Hints()
        self._add(hints, module, annotation, False, 0)
        return hints

    def _add(self, hints: Hints, module: str, tree: TypeTree, literal: bool, depth: int) -> None:
        if tree[0] == "unknown" or depth >= _MAX_HOPS:
            hints.kinds.add("unknown")
        elif tree[0] == "constant" and tree[1] is None:
            hints.kinds.add("None")
        elif tree[0] == "constant" and literal:
            hints.choices.append(str(tree[1]))
        elif tree[0] == "name" or (tree[0] == "constant" and str(tree[1]).isidentifier()):
            self._add_name(hints, module, str(tree[1]), depth)
        elif tree[0] != "of":
            hints.kinds.add("unknown")
        elif tree[1] in ("Literal", "Annotated", *_TRANSPARENT):
            hints.kinds.update(["None"] if tree[1] == "Optional" else [])
            for argument in tree[2][:1] if tree[1] == "Annotated" else tree[2]:
                self._add(hints, module, argument, tree[1] == "Literal", depth + 1)
        elif tree[1] in _COLLECTIONS and tree[2]:
            hints.kinds.add("list")
            hints.items = Hints()
            self._add(hints.items, module, tree[2][0], False, depth + 1)
        else:
            hints.kinds.add("dict" if tree[1] in ("dict", "Dict", "Mapping") else "other")

    def _add_name(self, hints: Hints, module: str, name: str, depth: int) -> None:
        if _BUILTIN.fullmatch(name):
            hints.kinds.add(name)
            return
        found = list(self.lookup(module, name))
        hints.kinds.update([] if found else ["unknown"])
        for home, own_name, definition in found:
            if definition and definition[0] == "alias":
                self._add(hints, home, definition[1], False, depth + 1)
            elif not definition or definition[0] != "class":
                hints.kinds.add("other" if home == "torch" else "unknown")
            elif definition[1]["is_config"]:
                hints.configs.append(ClassSymbol(home, own_name, definition[1]))
            elif any("Enum" in base for base in definition[1]["bases"]):
                hints.members += definition[1]["members"]
            else:
                hints.kinds.add("dict" if "dict" in definition[1]["bases"] else "other")
