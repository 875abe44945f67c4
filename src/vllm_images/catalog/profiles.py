"""Lay each of a recipe's profiles over the recipe."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from vllm_images.catalog.document import Node
from vllm_images.catalog.flag_view import full_name
from vllm_images.catalog.merge import merge

PROFILES = "profiles"
_BESIDE_SERVE = ("env", "run", "accept")


def profile_trees(
    files: Sequence[Node], merged: Node, is_own: Callable[[Path], bool]
) -> dict[str, Node]:
    """Return the whole recipe as each profile leaves it.

    What each file says of a profile is merged in turn, so that its `null` still removes a key.
    """
    layers: dict[str, list[Node]] = {}
    for written in (file.mapping[PROFILES] for file in files if PROFILES in file.mapping):
        if written.is_null or written.replace:
            layers = {}
        for name, node in written.mapping.items():
            earlier = [] if node.replace else layers.get(name, [])
            layers[name] = [] if node.is_null else [*earlier, node]
    # The evidence for a built-in profile is about the built-in model and its layout.
    is_reshaped = any(is_own(node.where.file) for node in _shape(merged))
    plain = merged._replace(value={k: v for k, v in merged.mapping.items() if k != PROFILES})
    return {
        name: functools.reduce(merge, map(_as_recipe, nodes), plain)
        for name, nodes in sorted(layers.items())
        if nodes and (not is_reshaped or any(is_own(node.where.file) for node in nodes))
    }


def _shape(merged: Node) -> list[Node]:
    keys = ("serve.model", "command", "run.accelerators", "run.nodes")
    return [
        node
        for key, node in merged.leaves()
        if key in keys or full_name(key.rpartition(".")[2]).endswith("-parallel-size")
    ]


def _as_recipe(profile: Node) -> Node:
    values = {key: node for key, node in profile.mapping.items() if key in _BESIDE_SERVE}
    serve = {k: v for k, v in profile.mapping.items() if k not in (*values, "description")}
    return Node(values | {"serve": Node(serve, profile.where)}, profile.where)
