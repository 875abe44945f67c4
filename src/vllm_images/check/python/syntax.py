"""Turn small pieces of Python syntax into plain values."""

import ast
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

TypeTree: TypeAlias = (
    tuple[Literal["name"], str]
    | tuple[Literal["constant"], str | int | None]
    | tuple[Literal["of"], str, list["TypeTree"]]
    | tuple[Literal["unknown"]]
)


def dotted(node: ast.AST) -> str:
    """Return a name such as a.b.c, or "" for anything that is not a plain name."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value) or '?'}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def strings(nodes: Iterable[ast.AST | None]) -> list[str]:
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def top_level(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield a body's nodes, with the parts of each `if` and `try` in their place."""
    for node in body:
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            yield from top_level(ast.iter_child_nodes(node))
        else:
            yield node


def type_tree(node: ast.AST) -> TypeTree:
    if isinstance(node, ast.Constant) and isinstance(node.value, str | int | None):
        return "constant", node.value
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return "of", "Union", [type_tree(node.left), type_tree(node.right)]
    if isinstance(node, ast.Subscript):
        arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return "of", dotted(node.value).rpartition(".")[2], list(map(type_tree, arguments))
    return ("name", dotted(node)) if dotted(node) else ("unknown",)
