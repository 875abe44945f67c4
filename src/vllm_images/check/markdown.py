"""Write the pieces of Markdown that reports are made of."""

import re
import textwrap
from collections.abc import Iterable


def as_text(text: str) -> str:
    """Escape what Markdown would act on. An underscore inside a word is inert."""
    return re.sub(r"[\\`*\[\]<&|~$@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def row(cells: Iterable[str]) -> str:
    """Return a table's row of cells that are Markdown already."""
    return "| " + " | ".join(cells) + " |"


def table(header: list[str], rows: list[list[str]]) -> str:
    """Return a table of cells that are Markdown already, or nothing if it has no rows."""
    return "\n".join([row(header), "|" + "---|" * len(header), *map(row, rows)]) if rows else ""


def item(heading: str, text: str) -> str:
    """Return one list item of plain texts. A text of several lines is fenced as a diff."""
    if "\n" not in text:
        return f"- {as_text(heading)}: {as_text(text)}"
    fence = "`" * max([3, *map(len, re.findall("`+", text))]) + "`"
    block = textwrap.indent(f"{fence}diff\n{text}\n{fence}", "  ")
    return f"- {as_text(heading)}:\n\n{block}"
