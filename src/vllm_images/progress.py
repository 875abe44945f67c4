"""An operation sends its messages and progress to a reporter."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from vllm_images.errors import Where, visible

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PLAIN_EVERY_S = 10


class Remark(NamedTuple):
    """This is a note or a warning that has yet to be reported."""

    level: Literal["note", "warning"]
    text: str

    @classmethod
    def note(cls, text: str) -> Remark:
        return cls("note", text)

    @classmethod
    def warning(cls, text: str) -> Remark:
        return cls("warning", text)

    def __str__(self) -> str:
        return f"{self.level}: {self.text}"


class Reporter:
    """This reporter is silent. A subclass's methods may be called from several threads."""

    is_verbose = True  # it wants all of an engine's log, even of a build that succeeds

    def say(self, message: str) -> None:
        """Take a line of progress or of a build's log. By default, all else comes here too."""

    def note(self, message: str) -> None:
        self.say(str(Remark.note(message)))

    def warn(self, message: str) -> None:
        self.say(str(Remark.warning(message)))

    def tell(self, remarks: Iterable[Remark]) -> None:
        for level, text in remarks:
            (self.note if level == "note" else self.warn)(text)

    def finding(self, severity: str, where: Where, message: str) -> None:
        """Take what a build's check found about a line of a recipe."""
        self.say(f"{where}: {severity}: {message}")

    def transfer(self, label: str, done: int, total: int) -> None:
        """Take the bytes moved so far. The total is 0 where it is not known."""

    def finish(self) -> None:
        """Learn that an operation has ended, well or not."""


SILENT = Reporter()


class _Shown(NamedTuple):
    time: float
    done: int
    is_long: bool  # it has had a line after its first


class StderrReporter(Reporter):
    """This reporter shows live bars on a terminal, and plain lines anywhere else."""

    def __init__(self) -> None:
        self.is_verbose = False
        self._told: set[Remark] = set()
        self._lock = threading.Lock()
        self._shown: dict[str, _Shown] = {}
        self._tasks: dict[str, TaskID] = {}
        self._bars: Progress | None = None

    def say(self, message: str) -> None:
        # In one write, or the lines of two threads run together.
        print(f"{visible(message)}\n", end="", file=sys.stderr, flush=True)

    def note(self, message: str) -> None:
        self._once(Remark.note(message))

    def warn(self, message: str) -> None:
        self._once(Remark.warning(message))

    def _once(self, remark: Remark) -> None:
        if remark not in self._told:
            self._told.add(remark)
            self.say(str(remark))

    def reset(self) -> None:
        """Start a new run, in which a note may be said again."""
        self.is_verbose, self._told = False, set()

    def finding(self, severity: str, where: Where, message: str) -> None:
        super().finding(severity, where, message)
        self.annotate(severity, where, message)

    def annotate(self, severity: str, where: Where, message: str) -> None:
        """Under GitHub Actions, show a finding beside its line."""
        if os.environ.get("GITHUB_ACTIONS") == "true":
            level = severity if severity in ("error", "warning") else "notice"
            file = os.path.relpath(where.file, os.environ.get("GITHUB_WORKSPACE") or ".")
            place = f"file={_escaped(file, '%:,')},line={where.line}"
            self.say(f"::{level} {place}::{_escaped(message, '%')}")

    def transfer(self, label: str, done: int, total: int) -> None:
        with self._lock:
            (self._draw if sys.stderr.isatty() else self._log)(label, done, total)

    def finish(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars, self._tasks, self._shown = None, {}, {}

    def _draw(self, label: str, done: int, total: int) -> None:
        bars = self._bars = self._bars or _start_bars()
        if label not in self._tasks:
            self._tasks[label] = bars.add_task(label, total=total or None, completed=done)
        elif done < bars.tasks[self._tasks[label]].completed:  # the old rate would mislead
            bars.reset(self._tasks[label], completed=done)
        bars.update(self._tasks[label], completed=done, visible=done != total)

    def _log(self, label: str, done: int, total: int) -> None:
        now, last = time.monotonic(), self._shown.get(label)
        if last is None:
            self.say(f"{label}: {total / 1e6:.1f} MB" if total else label)
            self._shown[label] = _Shown(now, done, False)
        elif done == total and last.is_long:
            self.say(f"{label}: all {total / 1e6:.0f} MB")
            self._shown[label] = _Shown(now, done, False)
        elif done < last.done:  # it has gone back, after a fault
            self._shown[label] = _Shown(now, done, last.is_long)
        elif now - last.time > _PLAIN_EVERY_S:
            self.say(f"{label}: {_status(done, total, (done - last.done) / (now - last.time))}")
            self._shown[label] = _Shown(now, done, done != total)


def _escaped(text: str, special: str) -> str:
    return re.sub(f"[{special}\r\n]", lambda each: f"%{ord(each[0]):02X}", text)


def _status(done: int, total: int, rate: float) -> str:
    share = f" of {total / 1e6:.0f}" if total else ""
    status = f"{done / 1e6:.0f}{share} MB, {rate / 1e6:.1f} MB/s"
    if not (rate and done < total):
        return status
    minutes, seconds = divmod(round((total - done) / rate), 60)
    return f"{status}, {f'{minutes} min ' if minutes else ''}{seconds} s left"


def _start_bars() -> Progress:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    return bars
