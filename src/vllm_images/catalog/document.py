"""Read YAML into a tree of text that remembers its lines. No scalar is given a type here."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from vllm_images.catalog.text import NOTHING, Pending, read_text
from vllm_images.errors import BadInput, Where

MAX_DEPTH = 32
MAX_VALUES = 50_000
MAX_EXPANDED_BYTES = 4 << 20
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_LOCK_ADVICE = (
    "take one side with `git checkout --ours vllm-images.lock`, then run `vllm-images lock` and "
    "`vllm-images render`"
)
_INVISIBLE = re.compile("[\u00a0\u200b-\u200d\u2060\ufeff\u3000]")


class Node(NamedTuple):
    value: str | list[Node] | dict[str, Node]
    where: Where
    bare: bool = False  # a scalar typed with no quotes
    replace: bool = False  # tagged !replace

    @property
    def is_null(self) -> bool:
        return self.bare and self.value in _NULLS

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


def load(path: Path, pending: Pending = NOTHING) -> Node:
    """Return the one mapping that a file holds."""
    return parse(read_text(path, pending=pending), path)


def parse(text: str, path: Path) -> Node:
    """Return the one mapping that a text holds. Errors name the path."""
    if marker := re.search(r"(?m)^<{7} ", text):
        advice = _LOCK_ADVICE if path.suffix == ".lock" else "settle that first"
        where = Where(path, text.count("\n", 0, marker.start()) + 1)
        raise where.error(f"git has left a merge conflict here; {advice}")
    try:
        documents = _Reader(path, yaml.parse(text, Loader=LOADER)).documents()
    except yaml.YAMLError as error:
        raise _syntax_error(path, text, error) from None
    if len(documents) > 1:
        raise documents[1].where.error("a second YAML document starts here; a file holds one")
    root = documents[0] if documents else Node({}, Where(path, 1))
    if not isinstance(root.value, dict):
        raise root.where.error("expected a mapping, with `key: value` on each line")
    return root


class _Reader:
    """This works on events, so that limits apply before anything large or deep is built."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}
        self.values = self.size = self.deepest = 0

    def documents(self) -> list[Node]:
        starts = (each for each in self.events if isinstance(each, yaml.DocumentStartEvent))
        nodes = (self.node(next(self.events), 0) for _ in starts)
        return [node for node in nodes if not node.is_null]

    def node(self, event: Any, depth: int) -> Node:
        where = Where(self.path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise where.error(f"*{event.anchor} has no finished &{event.anchor} above it")
            node, values, size, height = self.anchors[event.anchor]
            self.spend(where, values, size, depth + height)
            return node
        if event.tag not in (None, "!", "!replace", "tag:yaml.org,2002:str"):
            raise where.error(f"unknown tag {event.tag}; the only one is !replace")
        values, size, deepest, self.deepest = self.values, self.size, self.deepest, 0
        self.spend(where, 1, len(getattr(event, "value", "")), depth)
        replace = event.tag == "!replace"
        if isinstance(event, yaml.ScalarEvent):
            bare = not event.style and (replace or event.tag is None)
            node = Node(_scalar(event.value, bare, where), where, bare, replace)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self.children(depth)), where, replace=replace)
        else:
            node = Node(self.mapping(depth), where, replace=replace)
        if event.anchor:
            spent = (self.values - values, self.size - size, self.deepest - depth)
            self.anchors[event.anchor] = (node, *spent)
        self.deepest = max(self.deepest, deepest)
        return node

    def children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        children = self.children(depth)
        for key, value in zip(children, children, strict=True):
            name = key.text("a key (quote a value that starts with {{)")
            if name == "<<" and key.bare:
                for source in value.items:
                    if not isinstance(source.value, dict):
                        raise key.where.error("<< takes a mapping, or a list of mappings")
                    merged = source.value | merged
            else:
                add_key(own, name, value._replace(where=key.where))
        return merged | own

    def spend(self, where: Where, values: int, size: int, depth: int) -> None:
        self.values += values
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise where.error(f"nested deeper than the limit of {MAX_DEPTH}")
        if self.values > MAX_VALUES or self.size > MAX_EXPANDED_BYTES:
            limits = f"{MAX_VALUES} values or {MAX_EXPANDED_BYTES >> 20} MB"
            raise where.error(f"over the limit of {limits}, counting each alias in full")


def add_key(mapping: dict[str, Node], key: str, node: Node) -> None:
    if key in mapping:
        raise node.where.error(f"{key} is set twice: here and at line {mapping[key].where.line}")
    mapping[key] = node


def _scalar(text: str, bare: bool, where: Where) -> str:
    if bare and not text.isascii():
        if text[0] in "“”‘’„«":
            raise where.error(f"{text} starts with a curly quote; type a straight one")
        if odd := re.search(rf"(?:^|:)({_INVISIBLE.pattern})|({_INVISIBLE.pattern})$", text):
            code = f"U+{ord(odd[1] or odd[2]):04X}"
            raise where.error(f"a no-break or invisible space ({code}) is here; type a plain one")
    return text


def _syntax_error(path: Path, text: str, error: yaml.YAMLError) -> BadInput:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        line = text.encode().count(b"\n", 0, getattr(error, "position", 0)) + 1
        return Where(path, line).error("a control character is not allowed here")
    lines = text.split("\n")
    opened = getattr(error, "context_mark", None) or mark
    here = "\n".join(lines[opened.line : mark.line + 1][-3:])
    cause = str(getattr(error, "problem", error))
    if "nesting depth" in cause:  # libyaml looks ahead, and may get there first
        cause = f"nested deeper than the limit of {MAX_DEPTH}"
    elif re.search(r"(?m)^ *\t", here):
        cause = "a tab indents this line; YAML needs spaces"
    elif re.search("[“”‘’]", here):
        cause += "; there are curly quotes here, where YAML needs straight ones"
    elif "```" in here:
        cause = "this is a Markdown fence; remove the ``` lines"
    elif _INVISIBLE.search("".join(lines[max(opened.line - 1, 0) : mark.line + 1])):
        cause += "; there is a no-break or invisible space on this line or the one above"
    elif opened.line != mark.line:
        cause += f" ({getattr(error, 'context', '')} that starts at line {opened.line + 1})"
    return Where(path, mark.line + 1).error(cause)
