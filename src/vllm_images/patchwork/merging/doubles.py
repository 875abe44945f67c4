"""Find what both sides added, so that a merge has it twice."""

import ast
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from vllm_images.check.python.syntax import dotted
from vllm_images.patchwork.merging.units import DEFINITIONS, Unit
from vllm_images.runtime.patching.tree import split_lines

# Where it is, what it is, and how to call it for a reader.
Thing = tuple[str, str, str]


def doubled(old: Unit, upstream: Unit, patched: Unit, merged: Unit) -> list[tuple[int, str]]:
    """Return the line and a description of each such thing."""
    repeated = {thing: lines for thing, lines in _things(merged).items() if len(lines) > 1}
    found = []
    for thing, lines in repeated.items():
        had, theirs, ours = (len(_things(each).get(thing, ())) for each in (old, upstream, patched))
        if had < min(theirs, ours) and len(lines) > max(theirs, ours):
            found.append((lines[-1], thing[2]))
    return found


@functools.lru_cache(maxsize=8)
def _things(module: Unit) -> dict[Thing, list[int]]:
    found = defaultdict(list)
    for thing, line in _inside(module.nodes[0], "", split_lines(module.text)):
        found[thing].append(line)
    return found


def _inside(owner: ast.AST, scope: str, lines: list[str]) -> Iterator[tuple[Thing, int]]:
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for node in getattr(owner, field, ()):
            if isinstance(node, ast.stmt):
                place = f"{scope} {node.col_offset}"
                for identity, description, line in _made_by(node, owner, lines):
                    yield (place, identity, description), line
            inner = f"{scope}.{node.name}" if isinstance(node, DEFINITIONS) else scope
            yield from _inside(node, inner, lines)


def _made_by(node: Any, owner: ast.AST, lines: list[str]) -> Iterator[tuple[str, str, int]]:
    is_declaration = isinstance(owner, ast.Module | ast.ClassDef)
    target = dotted(getattr(node, "target", None) or getattr(node, "targets", [node])[0])
    if isinstance(node, DEFINITIONS):
        yield node.name, f"the name {node.name}", node.lineno
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for each in node.names:
            yield each.asname or each.name, f"the name {each.asname or each.name}", each.lineno
    elif isinstance(node, ast.Assign | ast.AnnAssign) and target and is_declaration:
        yield target, f"the name {target}", node.lineno
        if any("Enum" in dotted(base) for base in getattr(owner, "bases", ())):
            yield from _ids("", [node.value])
    elif not isinstance(node, ast.Return | ast.Continue | ast.Break | ast.Pass):
        text = lines[node.lineno - 1 : node.end_lineno]
        yield "".join(text), f"`{text[0].strip()}`", node.lineno
    if not hasattr(node, "body") and node.end_lineno > node.lineno:
        tables = (each for each in ast.walk(node) if isinstance(each, ast.Dict))
        for number, table in enumerate(tables):
            for key in filter(None, table.keys):
                written = ast.unparse(key)
                yield f"{target} {number} {written}", f"the key {written}", key.lineno
            yield from _ids(f"{target} {number}", table.values)


def _ids(table: str, values: list[Any]) -> Iterator[tuple[str, str, int]]:
    """Yield the numbers and strings of a table in which most occur once, as ids do."""
    ids = [each for each in values if type(getattr(each, "value", None)) in (int, str)]
    if 2 * len({each.value for each in ids}) >= len(values):
        for each in ids:
            yield f"{table} value {each.value!r}", f"the value {each.value!r}", each.lineno
