"""Print results on stdout."""

import json
import shlex
import shutil
import sys
from collections.abc import Sequence

import typer

_COLOURS = dict.fromkeys(("FAILS", "drifted", "blocked", "error"), "red")
_COLOURS |= {"ok": "green", "present": "cyan", "warning": "yellow", "unchecked": "yellow"}


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[str]], fold: bool = False) -> None:
    """Print every cell whole. With `fold`, columns too wide for a terminal go on below."""
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    room = shutil.get_terminal_size().columns if fold and sys.stdout.isatty() else sum(widths)
    blocks = [[0]]
    for column in range(1, len(widths)):
        if len(blocks[-1]) > 1 and sum(widths[each] for each in blocks[-1]) + widths[column] > room:
            blocks.append([0])
        blocks[-1].append(column)
    for block in blocks:
        if block is not blocks[0]:
            print()
        for row in rows:
            cells = (
                _styled(row[at], row is rows[0]) + " " * (widths[at] - len(row[at])) for at in block
            )
            typer.echo("".join(cells).rstrip())


def command_text(command: Sequence[str]) -> str:
    """Write a command for a shell, with a flag to a line."""
    return " ".join("\\\n  " * word.startswith("--") + shlex.quote(word) for word in command)


def _styled(cell: str, is_header: bool) -> str:
    if cell and is_header:
        return typer.style(cell, bold=True)
    return typer.style(cell, fg=_COLOURS[cell]) if cell in _COLOURS else cell
