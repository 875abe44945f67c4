"""Time whole commands, and hold the results against their goals."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

TOOL = [sys.executable, "-m", "vllm_images"]
Command = Sequence[str | Path]
# Each of the tool's processes notes its peak memory and the bytes that it took from sockets. It
# asks the kernel itself, because the ru_maxrss that a parent sees is never below the parent's own.
_METER = """
import atexit, os, re, socket
received, readinto = [], socket.SocketIO.readinto
def counted(self, buffer):
    received.append(size := readinto(self, buffer) or 0)
    return size
socket.SocketIO.readinto = counted
@atexit.register
def note():
    peak = re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
    with open(os.path.join(os.path.dirname(__file__), "usage"), "a") as file:
        print(peak, sum(received), file=file)
def leave(code, real=os._exit):  # as a forked process does
    note()
    real(code)
os._exit = leave
os.register_at_fork(after_in_child=received.clear)
"""


class Run(NamedTuple):
    seconds: float
    output: str


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # the sum of its processes' peak resident memory
    received: int


def run(command: Command, allowed: Sequence[int] = (0,), **env: str) -> Run:
    # Bytecode is cached, as it is for anyone who has installed the package.
    inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    inherited["HF_HUB_OFFLINE"] = "1"  # the models here are made up, or beside the point
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=inherited | env)
    seconds = time.perf_counter() - start
    if done.returncode not in allowed or "a bug in vllm-images" in done.stderr:
        sys.exit(f"{' '.join(map(str, command))} exited {done.returncode}:\n{done.stderr[-3000:]}")
    return Run(seconds, done.stdout)


def metered(arguments: Command, allowed: Sequence[int] = (0,), **env: str) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(_METER)
        done = run([*TOOL, *arguments], allowed, PYTHONPATH=folder, **env)
        figures = list(map(int, Path(folder, "usage").read_text().split()))
    return Usage(done.seconds, sum(figures[::2]) / 1024, sum(figures[1::2]))


def medians(times: int, *actions: Callable[[], Run | Usage]) -> list[float]:
    """Taking turns, after one run each to warm up, so that noise falls on all alike."""
    rounds = [[action().seconds for action in actions] for _ in range(times + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


class Goals:
    def __init__(self) -> None:
        self.missed = False

    def at_most(self, name: str, value: float, goal: float, detail: str = "") -> None:
        self._report(name, value, f"at most {goal:g}", value <= goal, detail)

    def at_least(self, name: str, value: float, goal: float, detail: str = "") -> None:
        self._report(name, value, f"at least {goal:g}", value >= goal, detail)

    def _report(self, name: str, value: float, goal: str, met: bool, detail: str) -> None:
        self.missed |= not met
        print(f"{'met   ' if met else 'MISSED'} {name}: {value:.2f} ({goal})  {detail}", flush=True)
