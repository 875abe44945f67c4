"""Answer the conditions of `requires` and `fixed_when`. None means "cannot tell"."""

import ast
import functools
from collections.abc import Iterable, Iterator

from ..locating.distributions import import_name
from ..parsing import parse
from .model import Condition
from .tree import Tree, package_of, to_text
from .versions import satisfies


def all_hold(conditions: Iterable[Condition], tree: Tree) -> bool | None:
    return _combine((holds(each, tree) for each in conditions), decisive=False)


def holds(condition: Condition, tree: Tree) -> bool | None:
    if "any_of" in condition:
        return _combine((holds(each, tree) for each in condition["any_of"]), decisive=True)
    if "package" in condition:
        return _version_holds(condition, tree)
    installed = tree.has_package(package_of(condition["file"]))
    if not installed:
        return installed
    source = tree.read(condition["file"])
    if source is None:
        return False  # for `lacks` too: a file that moved proves nothing
    if "class" in condition:
        return _inherits(source, condition["class"], condition.get("inherits"))
    text = to_text(source).replace("\r\n", "\n")
    if "lacks" in condition and condition["lacks"] in text:
        return False
    return condition.get("contains", "") in text


def describe(condition: Condition) -> str:
    if "any_of" in condition:
        return " or ".join(describe(each) for each in condition["any_of"])
    if "package" in condition:
        return f"{condition['package']} {condition.get('version', 'is installed')}"
    if "class" in condition:
        claim = f"inherits {condition['inherits']}" if "inherits" in condition else "exists"
        return f"class {condition['class']} in {condition['file']} {claim}"
    claims = [f"{key} {condition.get(key)!r}" for key in ("contains", "lacks") if key in condition]
    return f"{condition['file']} {' and '.join(claims) or 'exists'}"


def cannot_tell(conditions: Iterable[Condition], tree: Tree) -> str:
    unknown = [describe(each) for each in conditions if holds(each, tree) is None]
    return f"cannot tell from this release or image whether {'; '.join(unknown)}"


def flattened(conditions: Iterable[Condition]) -> Iterator[Condition]:
    for condition in conditions:
        yield from flattened(condition["any_of"]) if "any_of" in condition else [condition]


def _combine(answers: Iterable[bool | None], decisive: bool) -> bool | None:
    result: bool | None = not decisive
    for answer in answers:
        if answer is decisive:
            return decisive
        if answer is None:
            result = None
    return result


def _version_holds(condition: Condition, tree: Tree) -> bool | None:
    name = import_name(condition["package"])
    version = tree.version(name)
    if version is None:
        installed = tree.has_package(name)
        return None if installed and "version" in condition else installed
    try:
        return "version" not in condition or satisfies(version, condition["version"])
    except ValueError:
        return None


def _inherits(source: bytes, name: str, ancestor: str | None) -> bool | None:
    parents = _parents_by_class(source)
    if parents is None:
        return None
    if name not in parents or ancestor is None:
        return name in parents
    seen: set[str] = set()
    pending = list(parents[name])
    while pending:
        parent = pending.pop()
        if parent not in seen:
            seen.add(parent)
            pending += parents.get(parent, [])
    return any(f".{parent}".endswith(f".{ancestor.rpartition('.')[2]}") for parent in seen)


@functools.lru_cache(maxsize=32)
def _parents_by_class(source: bytes) -> dict[str, list[str]] | None:
    try:
        pending: list[ast.AST] = list(parse(source).body)
    except (SyntaxError, ValueError):
        return None
    parents = {}
    while pending:
        node = pending.pop(0)
        if isinstance(node, ast.ClassDef):
            parents[node.name] = [ast.unparse(base).partition("[")[0] for base in node.bases]
        elif isinstance(node, (ast.If, ast.Try, ast.ExceptHandler)):
            pending += ast.iter_child_nodes(node)
    return parents
