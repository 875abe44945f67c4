"""Index a module's top-level statements, so that each can later be parsed on its own."""

import ast
import re
from collections.abc import Iterator
from typing import TypedDict

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = _FUNCTIONS | ast.ClassDef | ast.Lambda
_GLOBAL = re.compile(rb"""\n[ \t]++global(?: +|s\(\)\[["'])([\w, ]+)""")

# The first and last line, counted from 1, and those of the function bodies inside it.
Span = tuple[int, int, list[tuple[int, int]]]


class Statements(TypedDict):
    spans: list[Span]
    bindings: dict[str, list[int]]  # the spans that bind or change each name; * is a star import
    rebound: list[str]  # by a function's `global`


def index_statements(module: ast.Module, source: bytes) -> Statements:
    declared = b",".join(_GLOBAL.findall(source))
    found = Statements(spans=[], bindings={}, rebound=re.findall(r"\w+", declared.decode()))
    for node in module.body:
        first, last = _first_line(node), node.end_lineno or node.lineno
        if found["spans"] and found["spans"][-1][1] == first:  # after a semicolon
            first = found["spans"].pop()[0]
        for name in dict.fromkeys(touched(node)):
            found["bindings"].setdefault(name, []).append(len(found["spans"]))
        found["spans"].append((first, last, list(_bodies(node))))
    return found


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


def _bodies(node: ast.stmt) -> Iterator[tuple[int, int]]:
    """Yield the lines of each function's body that does not share a line with its head."""
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            yield from _bodies(member)
    elif isinstance(node, _FUNCTIONS) and node.body[0].col_offset <= node.col_offset + 8:
        yield _first_line(node.body[0]), node.end_lineno or node.lineno


def touched(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement binds, or whose values it changes."""
    if isinstance(node, _SCOPES):
        yield from [] if isinstance(node, ast.Lambda) else [node.name]
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        yield from _root(node)
        for item in getattr(node, "elts", []):
            yield from touched(item)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield from _root(node.value.func) if isinstance(node.value.func, ast.Attribute) else []
    elif isinstance(node, ast.NamedExpr):
        yield node.target.id
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from touched(child)


def _root(node: ast.AST) -> list[str]:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []
