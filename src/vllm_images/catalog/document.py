"""Give a YAML file's values as text that remembers its lines. No scalar gets a type here."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images.catalog import yaml_tree
from vllm_images.catalog.text import MAX_YAML_BYTES, NOTHING, Pending, read_text
from vllm_images.catalog.yaml_tree import Span
from vllm_images.errors import Where

_NULLS = ("", "~", "null", "Null", "NULL")


class Node(NamedTuple):
    value: str | list[Node] | dict[str, Node]
    where: Where
    unquoted: bool = False  # a scalar typed with no quotes
    replace: bool = False  # tagged !replace

    @property
    def is_null(self) -> bool:
        return self.unquoted and self.value in _NULLS

    @property
    def mapping(self) -> dict[str, Node]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list[Node]:
        """Return a list's items. A single value counts as a list of one."""
        return self.value if isinstance(self.value, list) else [] if self.is_null else [self]

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self.where.error(f"{what} must be text")
        return self.value

    def plain(self) -> Any:
        """Return the text as typed, in lists and dicts, without the null keys."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items() if not node.is_null}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def leaves(self, key: str = "") -> Iterator[tuple[str, Node]]:
        if not self.value or isinstance(self.value, str):
            yield key, self
        for name, child in self.mapping.items():
            yield from child.leaves(f"{key}.{name}" if key else name)
        for item in self.value if isinstance(self.value, list) else ():
            yield from item.leaves(key)

    def find(self, *path: str | int) -> Node:
        """Return the deepest node on a path."""
        node = self
        for step in path:
            if isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
            elif isinstance(step, str):
                node = node.mapping.get(step, node)
        return node


def load(path: Path, pending: Pending = NOTHING, limit: int = MAX_YAML_BYTES) -> Node:
    """Return the one mapping that a file holds."""
    return parse(read_text(path, limit, pending), path)


def parse(text: str, path: Path) -> Node:
    """Return the one mapping that a text holds. Errors name the path."""
    documents = parse_all(text, path)
    if len(documents) > 1:
        raise documents[1].where.error(
            "a second YAML document starts here, and the file may have only one; remove the `---`"
        )
    root = documents[0] if documents else Node({}, Where(path, 1))
    if not isinstance(root.value, dict):
        raise root.where.error("expected a mapping, with `key: value` on each line")
    return root


def parse_all(text: str, path: Path) -> list[Node]:
    nodes = (_node(each, path) for each in yaml_tree.documents(text, path))
    return [node for node in nodes if not node.is_null]


def _node(span: Span, path: Path) -> Node:
    span = span.followed()
    event, where = span.event, Where(path, span.line)
    if event.tag not in (None, "!", "!replace", "tag:yaml.org,2002:str"):
        raise where.error(f"unknown tag {event.tag}; the only one is !replace")
    replace = event.tag == "!replace"
    if span.is_scalar:
        return Node(event.value, where, span.is_unquoted, replace)
    children = [_node(each, path) for each in span.children]
    return Node(_mapping(children) if span.is_mapping else children, where, replace=replace)


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("a key (quote a value that starts with {{)")
        if name == "<<" and key.unquoted:
            for source in value.items:
                if not isinstance(source.value, dict):
                    raise key.where.error("<< takes a mapping, or a list of mappings")
                merged = source.value | merged
        else:
            add_key(own, name, value._replace(where=key.where))
    return merged | own


def add_key(mapping: dict[str, Node], key: str, node: Node) -> None:
    if key in mapping:
        raise node.where.error(
            f"{key} is set twice: here and at line {mapping[key].where.line}; keep one of them"
        )
    mapping[key] = node
