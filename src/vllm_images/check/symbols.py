"""Follow names and type annotations through a tree's modules, reading only those on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vllm_images.check.outline import Outline
from vllm_images.check.syntax import TypeTree
from vllm_images.runtime.patching.tree import Tree

Outliner = Callable[[bytes], Outline | None]
_MAX_HOPS = 24
_TRANSPARENT = ("Union", "Optional", "SkipValidation", "InitVar", "Final")
_COLLECTIONS = ("list", "set", "tuple", "List", "Set", "Tuple", "Sequence")
_BUILTIN = (
    "bool",
    "int",
    "float",
    "str",
    "dict",
    "list",
    "set",
    "tuple",
    "type",
    "object",
    "bytes",
)


class Symbol(NamedTuple):
    module: str
    name: str
    kind: str  # class, alias, function, module, or foreign for one outside vLLM
    body: Any = None


@dataclass
class Hints:
    """What an annotation allows."""

    kinds: set[str] = field(default_factory=set)  # bool, int, str, list, unknown, ...
    choices: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)  # of an enum
    configs: list[Symbol] = field(default_factory=list)
    items: Hints | None = None


class Symbols:
    def __init__(self, tree: Tree, outliner: Outliner) -> None:
        self.tree = tree
        self.outliner = outliner
        self._modules: dict[str, tuple[Outline | None, bool]] = {}

    def outline(self, module: str) -> Outline | None:
        if module not in self._modules:
            path = module.replace(".", "/")
            plain = self.tree.read(f"{path}.py") if "/" in path else None
            source = self.tree.read(f"{path}/__init__.py") if plain is None else plain
            self._modules[module] = (
                None if source is None else self.outliner(source),
                plain is None,
            )
        return self._modules[module][0]

    def absolute(self, module: str, imported: str) -> str:
        """The module that `from IMPORTED import ...` means inside an already read module."""
        dots = len(imported) - len(imported.lstrip("."))
        if not dots:
            return imported
        parts = module.split(".")
        parts = parts[: len(parts) - dots + self._modules[module][1]]
        return ".".join(filter(None, [*parts, imported[dots:]]))

    def lookup(self, module: str, name: str, hops: int = 0) -> Iterator[Symbol]:
        """Every definition of a name: `if TYPE_CHECKING` and its `else` may both give one."""
        if module.partition(".")[0] != "vllm":
            yield Symbol(module, name, "foreign")
            return
        first, _, rest = name.partition(".")
        outline = self.outline(module) if hops < _MAX_HOPS else None
        definitions = outline["definitions"].get(first, []) if outline else []
        for kind, *body in definitions:
            if kind != "import":
                yield Symbol(module, name, kind, *body)
            elif onward := ".".join(filter(None, [body[1], rest])):
                yield from self.lookup(self.absolute(module, body[0]), onward, hops + 1)
        for _, starred, _ in (
            outline["definitions"].get("*", []) if outline and not definitions else []
        ):
            if (inner := self.absolute(module, starred)).startswith("vllm."):
                yield from self.lookup(inner, name, hops + 1)
        if not definitions and rest and hops < _MAX_HOPS:  # a submodule
            yield from self.lookup(f"{module}.{first}", rest, hops + 1)

    def find(self, module: str, name: str, kind: str) -> Symbol | None:
        return next((each for each in self.lookup(module, name) if each.kind == kind), None)

    def lineage(self, cls: Symbol, depth: int = 0) -> list[Symbol]:
        """A class, then its ancestors in vLLM."""
        bases = (
            self.find(cls.module, base, "class") for base in cls.body["bases"] if depth < _MAX_HOPS
        )
        return [
            cls,
            *(
                each
                for base in bases
                if base and base != cls
                for each in self.lineage(base, depth + 1)
            ),
        ]

    def fields(self, cls: Symbol) -> dict[str, tuple[str, TypeTree]]:
        """Each field's annotation, with the module in which to read it."""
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
        form, body = tree[0] if depth < _MAX_HOPS else "unknown", tree[1:]
        if form == "constant" and body[0] is None:
            hints.kinds.add("None")
        elif form == "constant" and literal:
            hints.choices.append(str(body[0]))
        elif form == "name" or (form == "constant" and str(body[0]).isidentifier()):
            self._add_name(hints, module, body[0], depth)
        elif form != "of":
            hints.kinds.add("unknown")
        elif body[0] in ("Literal", "Annotated", *_TRANSPARENT):
            hints.kinds.update(["None"] if body[0] == "Optional" else [])
            for argument in body[1][:1] if body[0] == "Annotated" else body[1]:
                self._add(hints, module, argument, body[0] == "Literal", depth + 1)
        elif body[0] in _COLLECTIONS and body[1]:
            hints.kinds.add("list")
            hints.items = Hints()
            self._add(hints.items, module, body[1][0], False, depth + 1)
        else:
            hints.kinds.add("dict" if body[0] in ("dict", "Dict", "Mapping") else "other")

    def _add_name(self, hints: Hints, module: str, name: str, depth: int) -> None:
        if name in _BUILTIN:
            hints.kinds.add(name)
            return
        found = list(self.lookup(module, name))
        hints.kinds.update([] if found else ["unknown"])
        for symbol in found:
            if symbol.kind == "alias":
                self._add(hints, symbol.module, symbol.body, False, depth + 1)
            elif symbol.kind == "class" and symbol.body["is_config"]:
                hints.configs.append(symbol)
            elif symbol.kind == "class" and any("Enum" in base for base in symbol.body["bases"]):
                hints.members += symbol.body["members"]
            else:
                hints.kinds.add(
                    "other" if symbol.kind == "class" or symbol.module == "torch" else "unknown"
                )
