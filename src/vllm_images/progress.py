"""Progress on stderr: live bars on a terminal, plain lines anywhere else."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

Report = Callable[[str, int, int], None]  # label, bytes done, bytes in all
_PLAIN_EVERY_S = 10


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def silent(label: str, done: int, total: int) -> None:
    """A Report for callers with nobody watching."""


@contextmanager
def transfers() -> Iterator[Report]:
    """Yield a thread-safe Report. Nothing is shown until it is first called."""
    lock = threading.Lock()
    if not sys.stderr.isatty():
        yield functools.partial(_plain, lock, {})
        return
    bars: list[Progress] = []
    tasks = {}

    def report(label: str, done: int, total: int) -> None:
        with lock:
            if not bars:
                bars.append(_start_bars())
            if label not in tasks:
                tasks[label] = bars[0].add_task(label, total=total or None)
            bars[0].update(tasks[label], completed=done, visible=done != total)

    try:
        yield report
    finally:
        for each in bars:
            each.stop()


def _plain(
    lock: threading.Lock, shown: dict[str, float], label: str, done: int, total: int
) -> None:
    with lock:
        if label not in shown or time.monotonic() - shown[label] > _PLAIN_EVERY_S:
            share = f"{done / 1e6:.0f} of " if label in shown else ""
            say(f"{label}: {share}{total / 1e6:.1f} MB" if total else label)
            shown[label] = time.monotonic()


def _start_bars() -> Progress:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    return bars
