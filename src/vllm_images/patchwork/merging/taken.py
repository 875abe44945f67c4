"""Tell whether upstream's version of a unit is the patch's, however it is laid out."""

import ast
import copy
from collections.abc import Collection

from vllm_images.patchwork.merging.units import Unit


def has_change(old: Unit, upstream: Unit, patched: Unit) -> bool:
    """A simple statement may also pass keywords that the patch has never heard of."""
    if patched.code == old.code:
        return False
    if upstream.code == patched.code:
        return True
    if any(each.kind != "statement" or hasattr(each.nodes[0], "body") for each in (old, upstream)):
        return False
    known = _keywords(patched)
    # Where the patch drops a keyword, one that is new upstream may be that one renamed.
    if not _keywords(old) <= known or upstream.indent != patched.indent:
        return False
    return _reduced(upstream, known) == _reduced(patched, known) != _reduced(old, known)


def _keywords(unit: Unit) -> set[str | None]:
    nodes = (each for node in unit.nodes for each in ast.walk(node))
    return {each.arg for each in nodes if isinstance(each, ast.keyword)}


def _reduced(unit: Unit, keywords: Collection[str | None]) -> str:
    node = copy.deepcopy(unit.nodes[0])
    for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
        kept = (each for each in call.keywords if each.arg in keywords or not each.arg)
        call.keywords = sorted(kept, key=lambda each: each.arg or "")
    return ast.dump(node)
