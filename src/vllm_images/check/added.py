"""Check a recipe's `files`: where they go, and those that the serve command loads."""

import ast
import sys
from collections.abc import Iterable, Iterator
from posixpath import normpath
from typing import NamedTuple

from vllm_images.check.flags.checker import PARSER_PLUGIN_FLAGS
from vllm_images.check.patches.findings import new_findings
from vllm_images.check.patches.flaws import jinja_flaws
from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.problems import ERROR, UNCHECKED, WARNING, Code, Problem, Severity, of_entry
from vllm_images.check.python.syntax import dotted
from vllm_images.plan.model import Plan, additions
from vllm_images.runtime.parsing import parse
from vllm_images.runtime.patching.tree import Overlay, Tree
from vllm_images.sources import Source
from vllm_images.sources.inputs import CHAT_TEMPLATE

_MANAGERS = {"tool-call-parser": "ToolParserManager", "reasoning-parser": "ReasoningParserManager"}
_PLUGIN: Code = "parser-plugin"
_AS_MODULE = "parser_plugin.py"
_HARMLESS = (sys.stdlib_module_names - {"importlib", "runpy"}) | {
    "vllm",
    "transformers",
    "regex",
    "pydantic",
    "partial_json_parser",
    "openai",
}
_METHODS = ("register_module", "register_lazy_module")


def placement_problems(plan: Plan, source: Source) -> Iterator[Problem]:
    for path, reason in source.image.misplaced(additions(plan.added)).items() if plan.added else ():
        yield of_entry(ERROR, ("files", path), reason, "file-placement")


def with_loaded_files(
    problems: Iterable[Problem], plan: Plan, tree: Tree, reader: CachedReader, unseen: str
) -> list[Problem]:
    """Settle each parser that must come from a plugin file, and add the files' own faults."""
    flags = plan.recipe.flags
    found = list(problems)
    if template := plan.added.get(normpath(str(flags.get(CHAT_TEMPLATE[2:])))):
        for line, _, message in jinja_flaws(template.content):
            found.append(
                Problem(WARNING, CHAT_TEMPLATE, f"line {line} is {message}", "chat-template")
            )
    for flag, plugin_flag in PARSER_PLUGIN_FLAGS.items():
        if not (plugin := plan.added.get(path := normpath(str(flags.get(plugin_flag))))):
            continue
        name, subject = str(flags.get(flag)), f"--{flag}"
        open_ones = [each for each in found if (each.subject, each.code) == (subject, _PLUGIN)]
        is_needed, found = bool(open_ones), [each for each in found if each not in open_ones]
        # vLLM only logs a plugin's failure, and then misses the parser.
        severity: Severity = UNCHECKED if unseen else ERROR if is_needed else WARNING
        if faults := _faults(plugin.content, tree, reader):
            found += [
                Problem(severity, f"--{plugin_flag}", f"{path}:{each}", _PLUGIN) for each in faults
            ]
        elif is_needed and name not in (known := registered(plugin.content, _MANAGERS[flag])).names:
            cause = (
                f"{path} registers {', '.join(known.names)}, but not {name}; use a name that it "
                "registers"
            )
            found += [Problem(severity, subject, cause, _PLUGIN)] if known.is_whole else open_ones
    return found


def _faults(source: bytes, tree: Tree, reader: CachedReader) -> list[str]:
    try:
        parse(source)
    except (SyntaxError, ValueError) as error:
        return [f"{getattr(error, 'lineno', 1)}: {getattr(error, 'msg', error)}"]
    findings = new_findings(tree, Overlay(tree, {_AS_MODULE: source}), [_AS_MODULE], reader)
    return [f"{each.line}: {each.message}" for each in findings]


class Registered(NamedTuple):
    names: list[str]  # that importing the file certainly registers
    is_whole: bool  # it can register no other


def registered(source: bytes, manager: str) -> Registered:
    module = parse(source)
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
