"""Say whether a tree has a module, or a name in one. Only a certain absence is reported."""

import functools
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from vllm_images.check.patches.flaws import MAKES_NAMES
from vllm_images.check.patches.references import Reference
from vllm_images.check.python.modules import Modules, absolute
from vllm_images.check.python.outline import Outline
from vllm_images.check.python.outliner import Outliner
from vllm_images.runtime import PLUGIN_PREFIX
from vllm_images.runtime.patching.tree import Tree
from vllm_images.sources.browsing import names_in

# A build makes these, so a checkout lacks them, and a CUDA wheel those of other accelerators.
_BUILT = re.compile(r"(.*_)C(_.*)?|_version|_build_info")
_MAKES_MODULES = re.compile(rb"__path__|sys\.modules\[.*\] *=|sys\.meta_path")
_REPLACES_ITSELF = re.compile(rb"sys\.modules\[__name__\]")
_WITH_SOURCE = ("module", "package")

Kind = Literal["module", "package", "folder", "missing", "unknown"]


class Missing(NamedTuple):
    module: str
    name: str = ""  # empty where the module itself is missing

    def __str__(self) -> str:
        if self.name:
            return f"{self.module} has no {self.name}"
        return f"there is no module {self.module}"


class Resolver:
    def __init__(self, tree: Tree, outliner: Outliner, handled: Collection[str] = ()) -> None:
        """`handled` has the names and modules that the code being checked takes care of itself."""
        self.tree = tree
        self.modules = Modules(tree, outliner)
        self.handled = handled
        self.kind = functools.cache(self._kind)
        self._names = functools.cache(functools.partial(names_in, tree))

    def missing(self, path: str, reference: Reference) -> Missing | None:
        """Return what a reference in the file at this path needs and the tree lacks."""
        _, (written, name), attributes, _ = reference
        module = absolute(path, written)
        if self.kind(module) == "missing":
            return None if attributes else Missing(module)  # the import answers for it
        for depth, step in enumerate([name, *attributes]):
            if step and self._may_bind(module, step):
                return None
            if step and self.kind(f"{module}.{step}") == "missing":
                return None if attributes and not depth else Missing(module, step)
            module = f"{module}.{step}" if step else module
        return None

    def path(self, module: str) -> str | None:
        """Return the path of a module's source, if it has one."""
        return self.modules.source(module)[0] if self.kind(module) in _WITH_SOURCE else None

    def _kind(self, module: str) -> Kind:
        parent, _, name = module.rpartition(".")
        path = module.replace(".", "/")
        if not parent:  # with no __init__.py, other distributions may share the folder
            is_held = name.startswith(PLUGIN_PREFIX) or self.tree.has_package(name)
            return (
                "package" if is_held and "__init__.py" in (self._names(path) or ()) else "unknown"
            )
        if self.kind(parent) == "unknown":
            return "unknown"
        siblings = self._names(parent.replace(".", "/")) or set()
        if name in siblings and "__init__.py" in (self._names(path) or ()):
            return "package"
        if f"{name}.py" in siblings:
            return "module"
        if any(each.startswith(f"{name}.") and each.endswith((".so", ".pyc")) for each in siblings):
            return "unknown"
        if name in siblings:
            return "folder"
        is_made = _BUILT.fullmatch(name) or _MAKES_MODULES.search(self._read(parent))
        return "unknown" if is_made or module in self.handled else "missing"

    def _read(self, module: str) -> bytes:
        return (self.path(module) and self.modules.source(module)[1]) or b""

    def _may_bind(self, module: str, name: str) -> bool:
        if self.kind(module) == "unknown" or name in self.handled or name.startswith("__"):
            return True
        outline, source = self.modules.parsed(module), self._read(module)
        if outline is None or name in outline["statements"]["rebound"]:
            return True
        bindings = outline["statements"]["bindings"]
        if any(not _is_for_types(outline, source, span) for span in bindings.get(name, ())):
            return True
        if "__getattr__" in bindings:
            # It may answer for anything, except where it serves a table or stands for a submodule.
            table = _variables(module, outline)
            return name in table if table else self.kind(f"{module}.{name}") == "missing"
        is_open = MAKES_NAMES.search(source) or _REPLACES_ITSELF.search(source)
        return "*" in bindings or bool(is_open)


def _is_for_types(outline: Outline, source: bytes, span: int) -> bool:
    """Tell whether a statement is an `if TYPE_CHECKING` with no other branch."""
    first, last, bodies = outline["statements"]["spans"][span]
    if first == last or bodies or b"TYPE_CHECKING:" not in source:
        return False
    head, *rest = source.splitlines()[first - 1 : last]
    is_test = re.match(rb"if (\w+\.)?TYPE_CHECKING:", head)
    return bool(is_test) and not any(line.startswith(b"el") for line in rest)


def _variables(module: str, outline: Outline) -> list[str]:
    """Return the table of an envs.py, if one statement makes the whole of it."""
    for name in ("environment_variables", "env_variables") if module.endswith(".envs") else ():
        if len(outline["statements"]["bindings"].get(name, ())) == 1:
            return outline["tables"].get(name, [])
    return []
