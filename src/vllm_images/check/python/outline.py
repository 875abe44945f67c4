"""Reduce one module's source to the few facts that the checks use, as plain values."""

import ast
import re
from collections.abc import Iterator
from typing import Literal, TypedDict

from vllm_images.check.python.argparse_calls import ParserFunction, read_function
from vllm_images.check.python.statements import Statements, index_statements
from vllm_images.check.python.syntax import TypeTree, dotted, strings, top_level, type_tree
from vllm_images.runtime.parsing import parse

_REGISTER = ("register_module", "register_lazy_module")
_TAKES_A_PARSER = re.compile(rb"(parser|subparsers|_kwargs)\b")


class ClassOutline(TypedDict):
    bases: list[str]
    fields: dict[str, TypeTree]
    is_config: bool
    members: list[str]  # of an enum


Definition = (
    tuple[Literal["import"], str, str]  # the module, and the name in it
    | tuple[Literal["alias"], TypeTree]
    | tuple[Literal["class"], ClassOutline]
    | tuple[Literal["function"]]
)


class Outline(TypedDict):
    definitions: dict[str, list[Definition]]
    functions: dict[str, ParserFunction]  # those that take a parser, by qualified name
    tables: dict[str, list[str]]  # the string keys of dict literals
    registered: list[str]  # the names of parsers
    statements: Statements


def empty_outline() -> Outline:
    nothing = Statements(spans=[], bindings={}, rebound=[])
    return Outline(definitions={}, functions={}, tables={}, registered=[], statements=nothing)


def make_outline(source: bytes) -> Outline | None:
    """Return the module's outline, or None if this Python cannot parse what that needs."""
    registers = b"register_" in source and b"ParserManager" in source
    try:
        module = parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
    outline = empty_outline()
    outline["statements"] = index_statements(module, source)
    if registers:
        outline["registered"] = _registered(module)
    for node in top_level(module.body):
        for name, definition in _definitions(node):
            outline["definitions"].setdefault(name, []).append(definition)
        if isinstance(node, ast.FunctionDef):
            _add_function(outline, node.name, node)
        elif isinstance(node, ast.ClassDef):
            for method in (each for each in node.body if isinstance(each, ast.FunctionDef)):
                _add_function(outline, f"{node.name}.{method.name}", method)
        elif (assigned := _assignment(node)) and isinstance(assigned[1], ast.Dict):
            outline["tables"][assigned[0]] = strings(assigned[1].keys)
    return outline


def _definitions(node: ast.AST) -> Iterator[tuple[str, Definition]]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, ("import", alias.name if alias.asname else top, "")
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            module = "." * node.level + (node.module or "")
            yield alias.asname or alias.name, ("import", module, alias.name)
    elif isinstance(node, ast.FunctionDef):
        yield node.name, ("function",)
    elif isinstance(node, ast.ClassDef):
        yield node.name, ("class", _class(node))
    elif (assigned := _assignment(node)) and isinstance(
        assigned[1], ast.Subscript | ast.Name | ast.Attribute | ast.BinOp
    ):
        yield assigned[0], ("alias", type_tree(assigned[1]))


def _class(node: ast.ClassDef) -> ClassOutline:
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    fields = {
        each.target.id: type_tree(each.annotation)
        for each in node.body
        if isinstance(each, ast.AnnAssign) and isinstance(each.target, ast.Name)
    }
    constants = [
        found for each in node.body if isinstance(each, ast.Assign) and (found := _assignment(each))
    ]
    values = [value.value for _, value in constants if isinstance(value, ast.Constant)]
    return {
        "bases": [dotted(b.value if isinstance(b, ast.Subscript) else b) for b in node.bases],
        "fields": {name: tree for name, tree in fields.items() if "ClassVar" not in str(tree[:2])},
        "is_config": ("config" in decorators or "dataclass" in decorators)
        and "allow'" not in decorators,
        "members": [name for name, _ in constants]
        + [str(each) for each in values if isinstance(each, str | int) and "." not in str(each)],
    }


def _assignment(node: ast.AST) -> tuple[str, ast.expr] | None:
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
        return node.targets[0].id, node.value
    if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value:
        return node.target.id, node.value
    return None


def _add_function(outline: Outline, name: str, node: ast.FunctionDef) -> None:
    if any(_TAKES_A_PARSER.search(each.arg.encode()) for each in node.args.args):
        outline["functions"][name] = read_function(node)


def _registered(module: ast.Module) -> list[str]:
    names = []
    for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
        if dotted(call.func).endswith(_REGISTER):
            named = [each.value for each in call.keywords if each.arg == "name"]
            for given in (*call.args[:1], *named):
                names += strings(getattr(given, "elts", [given]))
    return names
