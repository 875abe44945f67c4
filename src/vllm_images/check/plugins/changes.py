"""Find the places at which a plugin's source changes one of vLLM's modules, classes or tables."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from vllm_images.check.python.syntax import dotted, strings
from vllm_images.runtime.parsing import parse
from vllm_images.runtime.patching.tree import to_bytes

_SOMETHING = "?"  # the origin of what may be any module or class of vLLM's
_OF_VLLM = re.compile(r"vllm(\.|$)")
_FINDERS = ("import_module", "__import__", "type", "resolve_obj_by_qualname", "vars")
_SETTERS = re.compile(r"(set|del)attr|__setattr__|object|\w*(patch|wrap)\w*")
_ADDING = ("append", "add", "update", "extend", "insert", "setdefault")
_REMOVING = ("remove", "pop", "clear", "discard")
_EVERY = "*"  # of a class's members, where the name is computed
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_MOST_ORIGINS = 16  # of one name, which `node = node.parent` would double without end
_MOST_HOPS = 4  # through which a name is followed from its import


class Change(NamedTuple):
    key: str  # CLASS.MEMBER, a module, or a name in any module or class
    owner: str  # the class as it was imported, if it was and its member is assigned
    function: str  # the plain function of a module that makes the change itself, if any
    is_true: bool  # the new value is True
    entries: set[str]  # of a table, if it changes only these


class _File:
    def __init__(self, text: str) -> None:
        self.registers = "register_" in text
        self.texts: dict[str, set[str]] = {}  # that each name may hold
        self.nodes = list(_walk(parse(to_bytes(text)), ""))
        self.origins: dict[str, set[str]] = {}  # of each name that may hold a part of vLLM
        self.imports = [each for node, _ in self.nodes for each in _imports(node)]
        for name, origin in self.imports:
            self.add(name, {origin} if _OF_VLLM.match(origin) else set())
        self.anything = {_SOMETHING} if self.origins else set()

    def bind(self, name: str, value: ast.AST, source: "_File") -> None:
        self.add(name, source.of(value))
        if texts := source.texts_in(value):
            self.texts[name] = self.texts.get(name, set()) | texts

    def texts_in(self, *nodes: ast.AST) -> set[str]:
        """Return the literal texts that an expression may give, alone or as its items."""
        found = set(strings(nodes))
        for node in nodes:
            if isinstance(node, ast.Name):
                found |= self.texts.get(node.id, set())
            elif isinstance(node, ast.Tuple | ast.List | ast.Set | ast.Dict | ast.IfExp):
                found |= self.texts_in(*ast.iter_child_nodes(node))
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "items":
                found |= self.texts_in(*ast.iter_child_nodes(node.func))
        return found

    def add(self, name: str, origins: set[str]) -> None:
        if origins and len(self.origins.get(name, ())) < _MOST_ORIGINS:
            self.origins[name] = self.origins.get(name, set()) | origins

    def of(self, node: ast.AST | None) -> set[str]:
        """Return the dotted names of vLLM's that an expression may stand for."""
        if isinstance(node, ast.Name):
            return self.origins.get(node.id, set())
        if isinstance(node, ast.Constant):  # a module's name
            return set(filter(_OF_VLLM.match, strings([node])))
        if isinstance(node, ast.JoinedStr):
            return {_SOMETHING} if any(map(self.of, node.values[:1])) else set()
        if isinstance(node, ast.Attribute):
            own = {f"{each}.{node.attr}" for each in self.of(node.value)}
            return self.anything if node.attr == "__class__" else own
        if isinstance(node, ast.Call) and node.args:
            called = _last(dotted(node.func))
            if called == "getattr":
                name = (strings(node.args[1:2]) or [_SOMETHING])[0]
                return {f"{each}.{name}" for each in self.of(node.args[0])}
            if called in _FINDERS or dotted(node.func).startswith("sys.modules"):
                return self.of(node.args[0]) or self.anything
        if isinstance(node, ast.Subscript):
            if dotted(node.value) == "sys.modules":
                return self.of(node.slice) or self.anything
            return {_SOMETHING} if self.of(node.value) else set()
        if isinstance(node, ast.Tuple | ast.List | ast.IfExp | ast.BoolOp):
            return set().union(*map(self.of, ast.iter_child_nodes(node)))
        return set()


class Changes:
    """This reads all the files of some plugins. It raises SyntaxError if it cannot."""

    def __init__(self, texts: Iterable[str], packages: Collection[str]) -> None:
        self._files = list(map(_File, texts))
        self._functions: dict[str, list[tuple[_File, ast.FunctionDef]]] = {}
        self._calls: dict[str, set[str]] = {}
        for file, node, function in self._nodes():
            if isinstance(node, ast.FunctionDef):
                self._functions.setdefault(node.name, []).append((file, node))
            elif function and isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                self._calls.setdefault(function, set()).add(node.func.id)
        binding = [each[:2] for each in self._nodes() if _may_bind(each[1])]
        for _ in range(_MOST_HOPS):
            for file, node in binding:
                self._bind(file, node)
            self._share_imports(packages)

    def __iter__(self) -> Iterator[Change]:
        nodes = [(*each, list(_changed(*each[:2]))) for each in self._nodes()]
        # What a replacement does as it runs is followed there, or else its result is unknown.
        replacements = {dotted(getattr(node, "value", node)) for _, node, _, made in nodes if made}
        for _, node, function, made in nodes:
            is_true = isinstance(node, ast.Assign) and getattr(node.value, "value", 0) is True
            for origin, entries in [] if function in replacements - {""} else made:
                owner, _, name = origin.rpartition(".")
                is_class = _last(owner).lstrip("_")[:1].isupper()
                if name != _SOMETHING and (is_class or name != _EVERY):
                    key = f"{_last(owner)}.{name}" if is_class else name
                    is_plain = (
                        is_class and _assigns(node) and not set(origin) & {_SOMETHING, _EVERY}
                    )
                    yield Change(key, owner if is_plain else "", function, is_true, entries)
            if isinstance(node, ast.Subscript) and dotted(node.value) == "sys.modules":
                replaced = [] if isinstance(node.ctx, ast.Load) else strings([node.slice])
                yield from (Change(module, "", "", False, set()) for module in replaced)

    def called_by(self, function: str) -> set[str]:
        """Return a function and those that it calls by a name which only one definition has."""
        found, pending = {function}, [function]
        for each in pending:
            new = self._calls.get(each, set()) - found
            pending += (name for name in new if len(self._functions.get(name, ())) == 1)
            found.update(pending)
        return found

    def _nodes(self) -> Iterator[tuple[_File, ast.AST, str]]:
        return ((file, node, function) for file in self._files for node, function in file.nodes)

    def _share_imports(self, packages: Collection[str]) -> None:
        """Follow a name that one of the plugin's modules takes from another."""
        shared = {name: each for file in self._files for name, each in file.origins.items()}
        for file in self._files:
            for name, origin in file.imports:
                if origin.partition(".")[0] in ("", *packages):
                    file.add(name, shared.get(_last(origin), set()))

    def _bind(self, file: _File, node: ast.AST) -> None:
        if isinstance(node, ast.Call):
            known = self._functions.get(_last(dotted(node.func)), [])
            for home, function in (each for each in known if each[0] is file or len(known) == 1):
                names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
                given = [*zip(names, node.args, strict=False)]
                for name, value in given + [(each.arg or "", each.value) for each in node.keywords]:
                    home.bind(name, value, file)
        elif source := getattr(node, "iter", None) or getattr(node, "value", None):
            for target in getattr(node, "targets", None) or [getattr(node, "target", None)]:
                for each in getattr(target, "elts", [target]):
                    file.bind(getattr(each, "id", ""), source, file)


def _assigns(node: ast.AST) -> bool:
    """Tell whether it sets a member in a way that the evaluation can follow."""
    if isinstance(node, ast.Assign):
        return all(isinstance(e, ast.Attribute) and "?" not in dotted(e) for e in node.targets)
    return isinstance(node, ast.Call) and dotted(node.func) == "setattr"


def _may_bind(node: ast.AST) -> bool:
    return isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr | ast.For | ast.Call)


def _changed(file: _File, node: ast.AST) -> Iterator[tuple[str, set[str]]]:
    """Yield the dotted name of all that a statement or a call may replace, or fill with entries."""
    if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Delete):
        for target in node.targets if isinstance(node, ast.Assign | ast.Delete) else [node.target]:
            for each in getattr(target, "elts", [target]):
                if isinstance(each, ast.Attribute):
                    yield from ((f"{owner}.{each.attr}", set()) for owner in file.of(each.value))
                elif isinstance(each, ast.Subscript):
                    yield from _filled(file, each.value, [each.slice])
    elif isinstance(node, ast.Call):
        called = _last(dotted(node.func))
        # An entry is often removed only so that it can be registered again.
        fills = called in _ADDING or (called in _REMOVING and not file.registers)
        if fills and isinstance(node.func, ast.Attribute):
            yield from _filled(file, node.func.value, node.args)
        elif _SETTERS.fullmatch(called) and node.args:
            names = file.texts_in(*node.args[1:2]) or ({_EVERY} if "attr" in called else set())
            for owner in file.of(node.args[0]):
                yield from ((f"{owner}.{name}", set()) for name in names)
                if not names and strings(node.args[:1]):  # as in mock.patch
                    yield owner, set()


def _filled(file: _File, table: ast.expr, keys: list[ast.expr]) -> Iterator[tuple[str, set[str]]]:
    """To fill a __dict__ is to set an attribute."""
    for origin in file.of(table):
        owner, names = origin.removesuffix(".__dict__"), file.texts_in(*keys)
        if owner != origin or origin == _SOMETHING:
            yield from ((f"{owner}.{name}", set()) for name in names)
        else:
            yield origin, names


def _walk(node: ast.AST, function: str) -> Iterator[tuple[ast.AST, str]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name | ast.Constant | ast.expr_context):
            continue
        yield child, function
        is_plain = isinstance(node, ast.Module) and not getattr(child, "decorator_list", None)
        own = child.name if is_plain and isinstance(child, ast.FunctionDef) else ""
        yield from _walk(child, own if isinstance(child, _FUNCTIONS | ast.ClassDef) else function)


def _imports(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        yield from ((each.asname or each.name, f"{module}.{each.name}") for each in node.names)


def _last(name: str) -> str:
    return name.rpartition(".")[2]
