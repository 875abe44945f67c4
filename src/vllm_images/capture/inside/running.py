"""Run the script until it starts a server, ends or runs out of time, and then stop all of it."""

import contextlib
import glob
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from ...runtime.locating.filesystem import Disk, read_text
from . import disk

_KEPT_BYTES = 256 << 10
_BACKGROUND_S = 10  # for a server that the script leaves to start in the background
_SETTLE_S = 3
_REPORTS_ITSELF = re.compile(r"[^\0]*python[^\0]*\0.*(vllm|-smi|/rocm)", re.DOTALL)


class Ending(NamedTuple):
    code: int | None
    timed_out: bool
    log: str
    left_running: list[str]
    open_files: set[str]


def run(
    command: list[str],
    folder: str,
    env: dict[str, str],
    pipe: tuple[int, int],
    timeout: int,
    expects_server: bool,
) -> Ending:
    log = bytearray()
    reader = threading.Thread(target=_keep_end, args=(pipe[0], log), daemon=True)
    reader.start()
    script = subprocess.Popen(
        command,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=pipe[1],
        stderr=pipe[1],
        start_new_session=True,
    )
    os.close(pipe[1])
    deadline = time.monotonic() + timeout
    while script.poll() is None and not disk.servers() and time.monotonic() < deadline:
        time.sleep(0.005)
    if (code := script.poll()) is not None:
        deadline = time.monotonic() + (_BACKGROUND_S if expects_server and not code else 1)
        while _processes() and not disk.servers() and time.monotonic() < deadline:
            time.sleep(0.02)
    _settle()
    left = _processes()
    outputs = {os.path.realpath(f"/proc/{pid}/fd/{n}") for pid in left for n in (1, 2)}
    while running := _processes():
        _send(running, signal.SIGKILL)
        time.sleep(0.005)
    reader.join(1)
    timed_out = code is None and not disk.servers()
    return Ending(code, timed_out, log.decode("utf-8", "replace"), list(left.values()), outputs)


def _settle() -> None:
    """Halt the script's later lines, and let a second server or a stand-in finish its record."""
    spared = [pid for pid in _processes() if _REPORTS_ITSELF.match(_about(pid, "cmdline"))]
    _send(_processes().keys() - set(spared), signal.SIGSTOP)
    deadline = time.monotonic() + _SETTLE_S
    while time.monotonic() < deadline and any(
        re.search(r"\) [RD] ", _about(pid, "stat")) for pid in spared
    ):
        time.sleep(0.01)


def _send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _about(pid: int, what: str) -> str:
    try:
        return read_text(Disk(), f"/proc/{pid}/{what}")
    except OSError:  # it has just ended
        return ""


def _keep_end(pipe: int, log: bytearray) -> None:
    while chunk := os.read(pipe, 1 << 16):
        log += chunk
        del log[:-_KEPT_BYTES]


def _processes() -> dict[int, str]:
    """Return the name of each living process that descends from this one."""
    found = {}
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            start, _, rest = file.read().rpartition(") ")
            pid, _, name = start.partition(" (")
            if rest[:1] not in "ZX":
                found[int(pid)] = (int(rest.split()[1]), name)
    ours = {os.getpid()}
    while more := {pid for pid, (parent, _) in found.items() if parent in ours} - ours:
        ours |= more
    return {pid: found[pid][1] for pid in sorted(ours - {os.getpid()})}
