"""Catch a change that upstream seems to have taken, and then undoes further on."""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from vllm_images.check.python.syntax import dotted, strings
from vllm_images.patchwork.merging.markers import MergedText, clash
from vllm_images.patchwork.merging.texts import Texts
from vllm_images.patchwork.merging.units import DEFINITIONS, parse
from vllm_images.runtime.patching.tree import split_lines

_MUTATORS = {"add", "append", "extend", "insert", "update", "setdefault"}
_MUTATORS |= {"clear", "discard", "pop", "remove"}
_WRITING = (ast.Store, ast.Del)
_Setters = dict[tuple[str, str], list[ast.stmt]]  # by scope and name


def overridden(path: str, texts: Texts) -> MergedText | None:
    """Return upstream's file with a conflict at the first place that may undo the patch."""
    modules = [each.nodes[0] for each in map(parse, texts) if each] if path.endswith(".py") else []
    if len(modules) < len(texts):
        return None
    for node, reason in (*_set_again(*modules), *_brought_back(*modules)):
        lines, span = split_lines(texts.upstream), slice(node.lineno - 1, node.end_lineno)
        lines[span] = [clash("", "".join(lines[span]), "", reason)]
        return MergedText("".join(lines))
    return None


def undone(path: str, texts: Texts, result: str) -> Iterator[tuple[str, int, str]]:
    """Yield each place in a patched file where upstream now sets what the patch sets."""
    if not path.endswith(".py") or result == texts.patched:
        return
    modules = [each.nodes[0] for each in map(parse, (texts.old, result, texts.patched)) if each]
    for node, reason in _set_again(*modules) if len(modules) == len(texts) else ():
        yield path, node.lineno, reason


def _set_again(*modules: ast.Module) -> Iterator[tuple[Any, str]]:
    shared = {name for each in modules[0].body for name in _set_by(each)}
    old, upstream, patched = (_setters(each, "", shared, defaultdict(list)) for each in modules)
    for key, theirs in upstream.items():
        had, ours = old[key], patched[key]
        if len(theirs) > len(ours) and _codes(had) != _codes(ours):
            known = _codes([*had, *ours])
            for node in (each for each in theirs[bool(ours) :] if ast.dump(each) not in known):
                yield node, f"the patch changes {key[1]}, and upstream now changes it here too"


def _brought_back(*modules: ast.Module) -> Iterator[tuple[Any, str]]:
    old, upstream, patched = (Counter(strings(ast.walk(each))) for each in modules)
    for text in (old - patched) & (upstream - patched):
        places = (each for each in ast.walk(modules[1]) if strings([each]) == [text])
        last = max(places, key=lambda each: getattr(each, "lineno", 0))
        yield last, f"the patch takes {text[:60]!r} out, and upstream may bring it back here"


def _codes(nodes: list[ast.stmt]) -> list[str]:
    return list(map(ast.dump, nodes))


def _setters(owner: ast.AST, scope: str, shared: set[str], found: _Setters) -> _Setters:
    """The module's own names, which are `shared`, can be changed from any scope."""
    for node in ast.iter_child_nodes(owner):
        if isinstance(node, ast.stmt):
            for name in _set_by(node):
                is_shared = name in shared and not isinstance(node, DEFINITIONS)
                found["" if is_shared else scope, name].append(node)
        if not isinstance(node, ast.expr):
            inner = f"{scope}.{node.name}" if isinstance(node, DEFINITIONS) else scope
            _setters(node, inner, shared, found)
    return found


def _set_by(node: ast.stmt) -> set[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return {each.asname or each.name for each in names}
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=holder, attr=method))):
            return {dotted(holder)} - {""} if method in _MUTATORS else set()
        case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Delete():
            set_here = (e for e in ast.walk(node) if type(getattr(e, "ctx", 0)) in _WRITING)
            holders = (each.value if isinstance(each, ast.Subscript) else each for each in set_here)
            return set(map(dotted, holders)) - {""}
    return set()
