"""Combine a recipe's values with those that it extends."""

import re

from vllm_images.catalog.document import Node

ADDS = re.compile(r"\w\+$")  # vLLM's way to add to a list, as in custom_ops+
_OF_ONE_MODEL = ("architecture", "model_type")


def merge(earlier: Node | None, later: Node, path: tuple[str, ...] = ()) -> Node:
    if later.replace:
        return later
    if earlier and (path == ("patches",) or (path[:1] == ("serve",) and ADDS.search(path[-1]))):
        return later._replace(value=earlier.items + later.items)
    if not isinstance(later.value, dict):
        return later
    merged = dict(earlier.mapping) if earlier and not _new_method(earlier, later, path) else {}
    if path == ("serve",) and earlier and _new_model(earlier, later):
        merged = {key: node for key, node in merged.items() if key not in _OF_ONE_MODEL}
    if not path and earlier and _new_model(*(e.mapping.get("serve", e) for e in (earlier, later))):
        merged.pop("accept", None)  # an error was accepted for that model alone
    for key, node in later.value.items():
        if f"{key}+" not in later.value:
            merged.pop(f"{key}+", None)  # a whole list replaces what was added to the earlier one
        if node.is_null and not node.replace:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), node, (*path, key))
    return later._replace(value=merged)


def _new_model(earlier: Node, later: Node) -> bool:
    """Tell whether the model changes, as what was stated of one says nothing of another."""
    old, new = earlier.mapping.get("model"), later.mapping.get("model")
    return bool(old and new and old.value != new.value)


def _new_method(earlier: Node, later: Node, path: tuple[str, ...]) -> bool:
    """Tell whether the speculative method changes, as one's keys mean nothing to another."""
    if path != ("serve", "speculative"):
        return False
    old, new = earlier.mapping.get("method"), later.mapping.get("method")
    return bool(old and new and not new.is_null and old.value != new.value)
