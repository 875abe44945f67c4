"""Find the files that a plugin's entry points can load. The rest of its package never runs."""

import ast
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vllm_images.check.python.modules import absolute
from vllm_images.check.python.syntax import dotted, strings
from vllm_images.runtime.parsing import parse
from vllm_images.runtime.patching.tree import Tree, to_text
from vllm_images.sources.browsing import python_files

GENERAL, PLATFORM = "vllm.general_plugins", "vllm.platform_plugins"
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
_IMPORTERS = ("import_module", "__import__")
_IMPORTS_VLLM = re.compile(rb"(from|import) vllm\b|[\"']vllm[.\"']")


class EntryPoint(NamedTuple):
    group: str
    name: str
    module: str
    function: str

    @classmethod
    def parse(cls, text: str) -> "EntryPoint":
        """Read one as a site lists it: GROUP NAME=MODULE:FUNCTION."""
        declared, _, target = text.rpartition("=")
        group, _, name = declared.partition(" ")
        module, _, function = target.partition(":")
        return cls(group, name, module, function)


def reached(package: str, entries: Sequence[EntryPoint], tree: Tree) -> dict[str, str] | None:
    """Return the text of each such file, or None if some of the source cannot be read."""
    if not entries or any(each.group == PLATFORM for each in entries):
        # A checkout declares none, and vLLM reaches a platform's classes in many ways.
        return {
            path: to_text(tree.read(path) or b"") for path in python_files(tree, package)
        } or None
    if not all(path_of(each.module, tree) for each in entries):
        return None
    try:
        return _Run(package, tree).files(entries)
    except (SyntaxError, ValueError, RecursionError):  # it is for a newer Python
        return None


class _Run:
    """A function may run once running code names it, and a class's methods once it is used.

    A class that is only handed to vLLM runs when a model needs it, which is after every check.
    """

    def __init__(self, package: str, tree: Tree) -> None:
        self.package, self.tree = package, tree
        self.texts: dict[str, str] = {}
        self.modules: set[str] = set()
        self.used: set[str] = set()  # functions by name, and classes as NAME()
        self.waiting: dict[str, list[tuple[str, ast.AST]]] = {}  # code, by the use that runs it
        self.running: list[tuple[str, ast.AST]] = []

    def files(self, entries: Iterable[EntryPoint]) -> dict[str, str]:
        for each in entries:
            self.load(each.module)
            self.use(*(name + mark for name in each.function.split(".") for mark in ("", "()")))
        while self.running:
            self.visit(*self.running.pop())
        return dict(sorted(self.texts.items()))

    def load(self, module: str) -> None:
        if module in self.modules or module.partition(".")[0] != self.package:
            return
        self.modules.add(module)
        self.load(module.rpartition(".")[0])
        if path := path_of(module, self.tree):
            source = self.tree.read(path) or b""
            self.texts[path] = to_text(source)
            self.running.append((path, parse(source)))

    def use(self, *names: str) -> None:
        self.used.update(names)
        self.running += (code for name in names for code in self.waiting.pop(name, ()))

    def wait(self, name: str, path: str, code: Iterable[ast.AST]) -> None:
        self.waiting.setdefault(name, []).extend((path, each) for each in code)
        if name in self.used:
            self.use(name)

    def visit(self, path: str, node: ast.AST) -> None:
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.ClassDef):
            methods = [each for each in node.body if isinstance(each, _FUNCTIONS)]
            self.wait(f"{node.name}()", path, [part for each in methods for part in each.body])
            children = [each for each in children if each not in methods]
        elif isinstance(node, _FUNCTIONS):
            self.wait(node.name, path, node.body)
            children = [node.args, *node.decorator_list]
        elif isinstance(node, ast.Name | ast.Attribute):
            *owners, name = dotted(node).split(".")
            self.use(name, *(f"{each}()" for each in owners))
        elif isinstance(node, ast.Call):
            self.use((called := dotted(node.func).rpartition(".")[2]) + "()")
            if called in _IMPORTERS and not strings(node.args[:1]):
                self.load_any()
        elif isinstance(node, ast.alias) and node.asname:
            self.use(node.name)
        for module in _named_modules(node):
            self.load(absolute(path, module))
        self.running += ((path, each) for each in children)

    def load_any(self) -> None:
        """A computed import may load any file, but only one that imports vLLM can change it."""
        for path in python_files(self.tree, self.package):
            if _IMPORTS_VLLM.search(self.tree.read(path) or b""):
                self.load(module_of(path))


def path_of(module: str, tree: Tree) -> str | None:
    stem = module.replace(".", "/")
    paths = (f"{stem}/__init__.py", f"{stem}.py")
    return next((each for each in paths if tree.read(each) is not None), None)


def module_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _named_modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [each.name for each in node.names]
    if isinstance(node, ast.ImportFrom):
        module = "." * node.level + (f"{node.module}." if node.module else "")
        return [module + each.name for each in node.names]
    texts = (each.partition(":")[0] for each in strings([node]))
    return [each for each in texts if re.fullmatch(r"\w*(\.+\w+)+", each)]
