"""Parse YAML, within limits, into a tree that knows where each value starts and ends."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import yaml

from vllm_images.errors import BadInput, Where

MAX_DEPTH = 32
TOO_DEEP = f"this value is nested deeper than the limit of {MAX_DEPTH} levels; simplify it"
MAX_VALUES = 50_000
MAX_EXPANDED_BYTES = 4 << 20
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LOCK_ADVICE = (
    "take one side with `git checkout --ours vllm-images.lock`, then run `vllm-images lock` and "
    "`vllm-images render`"
)
_INVISIBLE = re.compile("[\u00a0\u200b-\u200d\u2060\ufeff\u3000]")


@dataclass(eq=False, slots=True)
class Span:
    start: int  # with its anchor and tag
    end: int
    event: Any
    children: list[Span] = field(default_factory=list)  # a mapping's keys and values in turn
    anchored: Span | None = None  # what an alias stands for

    @property
    def line(self) -> int:
        return int(self.event.start_mark.line) + 1

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.event, yaml.ScalarEvent)

    @property
    def is_unquoted(self) -> bool:
        return self.is_scalar and not self.event.style and self.event.tag in (None, "!replace")

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    @property
    def entries(self) -> list[tuple[Span, Span]]:
        """Return the first and last span of each item, or of each key with its value."""
        if self.is_mapping:
            return list(zip(self.children[::2], self.children[1::2], strict=True))
        return [(each, each) for each in self.children]

    def locate(self, step: str | int) -> tuple[Span, int] | None:
        """Return the collection that has an item or a key, which `<<` may bring, and its number."""
        if isinstance(step, int):
            return (self, step) if step < len(self.children) else None
        keys = [key.plain() for key, _ in self.entries]
        if step in keys:
            return self, keys.index(step)
        merged = [value.followed() for key, value in self.entries if key.plain() == "<<"]
        sources = [s for each in merged for s in ([each] if each.is_mapping else each.children)]
        return next(filter(None, (each.followed().locate(step) for each in sources)), None)

    def followed(self) -> Span:
        return self.anchored or self

    def walk(self) -> Iterator[Span]:
        yield self
        for child in self.children:
            yield from child.walk()

    def plain(self) -> Any:
        span = self.followed()
        if span.is_mapping:
            return {key.plain(): value.plain() for key, value in span.entries}
        return span.event.value if span.is_scalar else [each.plain() for each in span.children]


def documents(text: str, path: Path) -> list[Span]:
    """Errors name the path."""
    if marker := re.search(r"(?m)^<{7} ", text):
        advice = _LOCK_ADVICE if path.suffix == ".lock" else "resolve it first"
        where = Where(path, text.count("\n", 0, marker.start()) + 1)
        raise where.error(f"git has left a merge conflict here; {advice}")
    try:
        reader = _Reader(path, yaml.parse(text, Loader=LOADER), len(text))
        starts = (each for each in reader.events if isinstance(each, yaml.DocumentStartEvent))
        return [reader.span(next(reader.events), 0) for _ in starts]
    except yaml.YAMLError as error:
        raise _syntax_error(path, text, error) from None


class _Reader:
    """This works on events, so that limits apply before anything large or deep is built."""

    def __init__(self, path: Path, events: Iterator[Any], length: int) -> None:
        self.path = path
        self.most = max(MAX_EXPANDED_BYTES, length)
        self.events = events
        self.anchors: dict[str, tuple[Span, int, int, int]] = {}
        self.values = self.size = self.deepest = 0

    def span(self, event: Any, depth: int) -> Span:
        span = Span(event.start_mark.index, event.end_mark.index, event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(
                    span,
                    f"the alias *{event.anchor} needs a complete &{event.anchor} anchor above it",
                )
            span.anchored, values, size, height = self.anchors[event.anchor]
            self.spend(span, values, size, depth + height)
            return span
        values, size, deepest, self.deepest = self.values, self.size, self.deepest, 0
        self.spend(span, 1, len(getattr(event, "value", "")), depth)
        if span.is_unquoted and not event.value.isascii():
            self.require_typed(span, event.value)
        if not span.is_scalar:
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                span.children.append(self.span(inner, depth + 1))
            # A block ends only where the next value starts, after any comments.
            span.end = cast(Any, inner).end_mark.index if span.is_flow else span.children[-1].end
        if event.anchor:
            spent = (self.values - values, self.size - size, self.deepest - depth)
            self.anchors[event.anchor] = (span, *spent)
        self.deepest = max(self.deepest, deepest)
        return span

    def spend(self, span: Span, values: int, size: int, depth: int) -> None:
        self.values += values
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self.error(span, TOO_DEEP)
        if self.values > MAX_VALUES or self.size > self.most:
            limits = f"{MAX_VALUES} values or {self.most >> 20} MB"
            raise self.error(
                span,
                f"the file is over the limit of {limits} once its YAML aliases are expanded; use "
                "fewer aliases",
            )

    def require_typed(self, span: Span, text: str) -> None:
        """Refuse what a web page leaves in pasted text, before it shows as a later syntax error."""
        if text[0] in "“”‘’„«":
            raise self.error(span, f"{text} starts with a curly quote; type a straight one")
        if odd := re.search(rf"(?:^|:)({_INVISIBLE.pattern})|({_INVISIBLE.pattern})$", text):
            space = f"a no-break or invisible space (U+{ord(odd[1] or odd[2]):04X})"
            raise self.error(span, f"this line has {space}; replace it with an ordinary space")

    def error(self, span: Span, cause: str) -> BadInput:
        return Where(self.path, span.line).error(cause)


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
        cause = TOO_DEEP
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
