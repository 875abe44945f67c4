"""Find where each value of a YAML text starts and ends."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import yaml

from vllm_images.catalog.document import LOADER


@dataclass
class Span:
    start: int  # with its anchor and tag
    end: int
    event: Any
    children: list[Span] = field(default_factory=list)  # a mapping's keys and values in turn
    anchored: Span | None = None  # what an alias stands for

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.event, yaml.ScalarEvent)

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


def parse(text: str) -> Span:
    """Return the mapping of a text that the catalogue has already read."""
    events: Iterator[Any] = yaml.parse(text, Loader=LOADER)
    anchors: dict[str | None, Span] = {}

    def read(event: Any) -> Span:
        span = Span(event.start_mark.index, event.end_mark.index, event)
        if isinstance(event, yaml.AliasEvent):
            span.anchored = anchors[event.anchor]
            return span
        if not span.is_scalar:
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                span.children.append(read(inner))
            # A block ends only where the next value starts, after any comments.
            span.end = cast(Any, inner).end_mark.index if span.is_flow else span.children[-1].end
        anchors[event.anchor] = span
        return span

    return read(next(each for each in events if isinstance(each, yaml.MappingStartEvent)))
