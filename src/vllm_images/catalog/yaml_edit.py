"""Change values in a YAML file, and leave every other byte as it was typed.

A library that loads and dumps would respell the rest, and here `True` and `true` are other texts.
"""

import re
import textwrap
from pathlib import Path

from vllm_images.catalog import text, yaml_file
from vllm_images.catalog.text import Pending
from vllm_images.catalog.yaml_tree import Span, documents

Key = str | int
_PROPERTIES = re.compile(r"(?:[&!]\S*(?:\s+|$))*")  # a value's anchor and tag
_DASH = re.compile(r"[&!]\S*|#.*|-")  # or what may come before one, and hide another


class YamlEditor:
    def __init__(self, path: Path, pending: Pending) -> None:
        self._path = path
        self._saved = text.read_bytes(path, text.MAX_YAML_BYTES, pending)
        self._typed = text.decode(self._saved, path)
        self.text = text.read_text(path, pending=pending)

    @property
    def content(self) -> bytes:
        """Return the text in the file's own encoding and line ends."""
        line_end = re.search(r"\r\n|\r|\n|$", self._typed)
        written = self.text.replace("\n", line_end[0] or "\n" if line_end else "\n")
        return written.encode(text.encoding_of(self._saved))

    def put(self, path: tuple[Key, ...], value: object, tag: str = "") -> None:
        """Set a value where it is written, or add a key, or an item after a list's last."""
        parent = self._at(path[:-1])
        if not (found := parent.locate(path[-1])):
            self._add(parent, path[-1], value, tag)
            return
        key, span = found[0].entries[found[1]]
        old, span = span, span.followed()
        typed = self.text[span.start : span.end]
        kept = _PROPERTIES.match(typed)
        properties = (kept[0] if kept else "").split()
        style = span.event.style if span.is_scalar and span.event.style in ("'", '"') else None
        words = [*properties, *([tag] if tag and tag not in properties else [])]
        written = " ".join([*words, yaml_file.flow(value, style)])
        if span.is_scalar and span.event.style in ("|", ">"):
            written += "".join(re.findall(r"\s+#.*", typed.partition("\n")[0]))
        if typed and (span.is_scalar or span.is_flow or key is old):
            self._splice(span.start, span.start + len(typed.rstrip()), written)
        elif span is old:  # a block or an empty value, which the new one follows on the key's line
            colon = self.text.index(":", key.end) + 1
            comments = "".join(f" {each}" for each in self._comments(span, colon, span.end))
            self._splice(colon, span.end, f" {written}{comments}" + "\n" * typed.endswith("\n"))
        else:
            self._splice(old.start, old.end, " ".join([tag, yaml_file.flow(value)]).strip())

    def remove(self, path: tuple[Key, ...]) -> None:
        """Remove an item with its comments, or a key, whose comments stay."""
        self._inline_aliases(path)
        if not (found := self._at(path[:-1]).locate(path[-1])):
            return
        parent, number = found
        entries = parent.entries
        first, last = entries[number]
        if parent.is_flow:
            comma = re.compile(r"(?:\s+#.*\n|\s)*,[ \t]*").match(self.text, last.end)
            start, end = first.start, comma.end() if comma else last.end
            before = re.search(r"(,[ \t]*|\n[ \t]*)\Z", self.text[:start])
            if before and (self.text[end] == "\n" if "\n" in before[0] else not comma):
                start = before.start()
            self._splice(start, end, "")
        elif len(entries) == 1:
            self.put(path[:-1], {} if parent.is_mapping else [])
        else:
            self._remove_lines(parent, number)

    def _remove_lines(self, parent: Span, number: int) -> None:
        opening = self._opening(parent, number)
        start, end = self._line_start(opening), self._line_end(parent.entries[number][1].end)
        if (indent := self.text[start:opening]).strip():  # the line's dash is not its own
            self._splice(opening, self._opening(parent, number + 1), "")
        else:
            comments = self._comments(parent, start, end) if parent.is_mapping else []
            self._splice(start, end, "".join(f"{indent}{each}\n" for each in comments))

    def root(self) -> Span:
        return next(each for each in documents(self.text, self._path) if each.is_mapping)

    def _at(self, path: tuple[Key, ...]) -> Span:
        span = self.root()
        for step in path:
            found = span.locate(step)
            assert found, path
            span = found[0].entries[found[1]][1].followed()
        return span

    def _add(self, parent: Span, key: Key, value: object, tag: str) -> None:
        name = f"{yaml_file.flow(key)}:" if parent.is_mapping else ""
        inline = " ".join(filter(None, [name, tag, yaml_file.flow(value)]))
        if parent.is_flow:
            end = parent.children[-1].end if parent.children else parent.end - 1
            self._splice(end, end, ", " * bool(parent.children) + inline)
            return
        if not parent.is_mapping:
            lines = yaml_file.block([value]) if isinstance(value, dict) else f"- {inline}\n"
        elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
            lines = f"{name}\n{textwrap.indent(yaml_file.block(value), '  ')}"
        else:
            lines = f"{inline}\n"
        opening = self._opening(parent, 0)
        end, indent = self._line_end(parent.end), " " * (opening - self._line_start(opening))
        is_ended, last = self.text[end - 1] == "\n", list(parent.walk())[-1]
        self._splice(end, end, "\n" * (not is_ended) + textwrap.indent(lines, indent))
        if not is_ended and last.is_scalar and last.event.style in ("|", ">"):
            typed = self.text[last.start : last.end]  # the added line end is no part of its value
            stripping = re.sub(r"([|>])[+-]?(\d?)[+-]?", r"\1\2-", typed, count=1)
            self._splice(last.start, last.end, stripping)

    def _inline_aliases(self, path: tuple[Key, ...]) -> None:
        """Spell out each later use of an anchor that is about to go."""
        if not (found := self._at(path[:-1]).locate(path[-1])):
            return
        going = found[0].entries[found[1]][1]
        for span in reversed(list(self.root().walk())):
            anchored = span.anchored
            if anchored and going.start <= anchored.start < going.end <= span.start:
                self._splice(span.start, span.end, yaml_file.flow(span.plain()))

    def _comments(self, within: Span, start: int, end: int) -> list[str]:
        bare = list(self.text)
        for span in (each for each in within.walk() if each.is_scalar):
            bare[span.start : span.end] = "x" * (span.end - span.start)
            if self.text[span.end - 1] == "\n":
                bare[span.end - 1] = "\n"
        return re.findall(r"(?<!\S)#.*", "".join(bare[start:end]))

    def _opening(self, parent: Span, number: int) -> int:
        """Return where an entry of a block starts: at its key, or at its dash."""
        if parent.is_mapping:
            return parent.entries[number][0].start
        after = parent.children[number - 1].end if number else parent.start
        return next(m for m in _DASH.finditer(self.text, after) if m[0] == "-").start()

    def _line_start(self, at: int) -> int:
        return self.text.rfind("\n", 0, at) + 1

    def _line_end(self, end: int) -> int:
        return self.text.find("\n", end - 1) + 1 or len(self.text)

    def _splice(self, start: int, end: int, written: str) -> None:
        self.text = self.text[:start] + written + self.text[end:]
