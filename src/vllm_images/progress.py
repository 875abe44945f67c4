"""An operation sends its messages and progress to a reporter."""

from __future__ import annotations

import sys
import threading
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PLAIN_EVERY_S = 10


class Reporter:
    """This reporter is silent. A subclass's methods may be called from several threads."""

    def say(self, message: str) -> None:
        """Take a note, a warning or a line of a build's log."""

    def transfer(self, label: str, done: int, total: int) -> None:
        """Take the bytes moved so far. The total is 0 where it is not known."""

    def finish(self) -> None:
        """Learn that an operation has ended, well or not."""


SILENT = Reporter()


class StderrReporter(Reporter):
    """This reporter shows live bars on a terminal, and plain lines anywhere else."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shown: dict[str, float] = {}
        self._tasks: dict[str, TaskID] = {}
        self._bars: Progress | None = None

    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def transfer(self, label: str, done: int, total: int) -> None:
        with self._lock:
            if sys.stderr.isatty():
                self._bars = self._bars or _start_bars()
                if label not in self._tasks:
                    self._tasks[label] = self._bars.add_task(label, total=total or None)
                self._bars.update(self._tasks[label], completed=done, visible=done != total)
            elif label not in self._shown or time.monotonic() - self._shown[label] > _PLAIN_EVERY_S:
                share = f"{done / 1e6:.0f} of " if label in self._shown else ""
                self.say(f"{label}: {share}{total / 1e6:.1f} MB" if total else label)
                self._shown[label] = time.monotonic()

    def finish(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars, self._tasks, self._shown = None, {}, {}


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
