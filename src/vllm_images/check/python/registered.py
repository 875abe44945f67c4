"""Read which parsers a plugin file registers."""

import ast
import sys
from typing import NamedTuple

from vllm_images.check.python.syntax import dotted

_HARMLESS = (sys.stdlib_module_names - {"importlib", "runpy"}) | {
    "vllm",
    "transformers",
    "regex",
    "pydantic",
    "partial_json_parser",
    "openai",
}
_METHODS = ("register_module", "register_lazy_module")


class Registered(NamedTuple):
    names: list[str]  # that importing the file certainly registers
    is_whole: bool  # it can register no other


def registered(source: bytes, manager: str) -> Registered:
    module = ast.parse(source)
    calls = [
        (call, getattr(node, "name", None))
        for node in module.body
        for call in ([node.value] if isinstance(node, ast.Expr) else _decorators(node))
        if isinstance(call, ast.Call) and _is_method_of(call.func, manager)
    ]
    found = [_names(call, owner) for call, owner in calls]
    mentions = sum("register" in getattr(node, "attr", "") for node in ast.walk(module))
    is_whole = all(found) and 0 < len(calls) == mentions and not _imports_others(module)
    return Registered([name for names in found for name in names], is_whole)


def _decorators(node: ast.stmt) -> list[ast.expr]:
    return node.decorator_list if isinstance(node, ast.ClassDef) else []


def _is_method_of(function: ast.expr, manager: str) -> bool:
    *_, owner, method = ["", *dotted(function).split(".")]
    return owner == manager and method in _METHODS


def _names(call: ast.Call, decorated: str | None) -> list[str]:
    """Return nothing where the names are not literal, or the call only makes a decorator."""
    given = dict(zip(("name", "force", "module"), call.args, strict=False))
    given |= {each.arg or "**": each.value for each in call.keywords}
    if "**" in given or not (decorated or "module" in given or "lazy" in dotted(call.func)):
        return []
    if "name" not in given:
        return [decorated] if decorated else []
    items = given["name"].elts if isinstance(given["name"], ast.List) else [given["name"]]
    names = [each.value for each in items if isinstance(each, ast.Constant)]
    return [each for each in names if isinstance(each, str)] if len(names) == len(items) else []


def _imports_others(module: ast.Module) -> bool:
    """Tell whether it imports code that could register a parser on its behalf."""
    modules = [each.name for n in ast.walk(module) if isinstance(n, ast.Import) for each in n.names]
    modules += [node.module or "" for node in ast.walk(module) if isinstance(node, ast.ImportFrom)]
    return any(each.partition(".")[0] not in _HARMLESS for each in modules)
