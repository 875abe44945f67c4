"""Tell whether two changes next to each other may depend on each other."""

import ast
import keyword
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vllm_images.check.python.syntax import dotted
from vllm_images.patchwork.merging.units import DEFINITIONS, Unit

_JUMPS = ast.Return | ast.Continue | ast.Break


class Effect(NamedTuple):
    """One side turned these units into those. Either may be empty."""

    before: Sequence[Unit]
    after: Sequence[Unit]


class _Effects(NamedTuple):
    used: set[str]
    written: set[str]


def dependence(one: Effect, other: Effect) -> str | None:
    """Return why two neighbouring changes cannot be merged without review, or None if they can."""
    if not all(any(map(_is_code, [*each.before, *each.after])) for each in (one, other)):
        return None
    for change in (one, other):
        if any(each.kind == "frame" for each in [*change.before, *change.after]):
            return "one side changed the block or the call that the other's change is in"
        if _jumps(change.before) != _jumps(change.after):
            return (
                "one side added or removed a return, break or continue next to the other's change"
            )
    first, second = _effects(one), _effects(other)
    for writer, user in ((first, second), (second, first)):
        for name in sorted(writer.written):
            if any(_overlap(name, each) for each in user.used):
                return f"upstream and the patch changed neighbouring lines that share {name}"
    return None


def _is_code(unit: Unit) -> bool:
    return unit.kind != "comment"


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _jumps(units: Sequence[Unit]) -> int:
    nodes = (node for each in units for node in each.nodes)
    return sum(isinstance(each, _JUMPS) for each in _running(nodes))


def _running(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes that run in place, which leaves out the bodies of functions."""
    for node in nodes:
        yield node
        later = node.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else []
        if not (isinstance(node, ast.Attribute) and "?" not in dotted(node)):
            yield from _running(each for each in ast.iter_child_nodes(node) if each not in later)


def _effects(change: Effect) -> _Effects:
    before, after = (
        {word for each in side if each.kind == "head" for word in re.findall(r"\w+", each.text)}
        for side in change
    )
    written = {word for word in before ^ after if not keyword.iskeyword(word)}
    used = set()
    # An import is left out where both versions have it, as only its neighbours in the list changed.
    old, new = ({*imported(side)} for side in change)
    written |= old ^ new
    for node in _running(node for side in change for each in side for node in each.nodes):
        used.add(dotted(node))
        written.update(map(_holder, _written(node)))
    return _Effects((used | written) - {""}, written - {""})


def imported(units: Iterable[Unit]) -> Iterator[str]:
    """Yield the names that the units import, at any depth outside functions."""
    for node in _running(node for each in units for node in each.nodes):
        if isinstance(node, ast.alias):
            yield node.asname or node.name


def _written(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        yield node
    elif isinstance(node, DEFINITIONS):
        yield ast.Name(node.name)
    elif isinstance(node, ast.arg):
        yield ast.Name(node.arg)
    elif isinstance(node, ast.keyword) and node.arg in ("out", "output"):
        yield node.value
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        yield from [node.func.value] if re.search(r"[^_]_$|^pop", node.func.attr) else []
    elif isinstance(node, ast.Expr):
        call = node.value.value if isinstance(node.value, ast.Await) else node.value
        if isinstance(call, ast.Call):  # its result is unused, so it changes what it is given
            yield from [call.func.value] if isinstance(call.func, ast.Attribute) else []
            yield from [*call.args, *(each.value for each in call.keywords)]


def _holder(node: ast.AST) -> str:
    """Return the name of what holds a value, such as a.b for a.b[0].c or a.b().c."""
    while "?" in (name := dotted(node)) or isinstance(node, ast.Subscript | ast.Starred | ast.Call):
        if isinstance(node, ast.Call) and dotted(node.func) == "super":
            return "self"
        node = node.func if isinstance(node, ast.Call) else node.value  # type: ignore[attr-defined]
    return name
