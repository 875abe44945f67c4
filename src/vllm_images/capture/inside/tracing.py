"""Run a script, and write down the exit status of each program that its shells start.

A script can hide a failure with `|| true`, in a pipe or in a condition, so only the kernel can
tell. What a program starts in its turn is its own business, and is not traced.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys

from .protocol import EXITS, HOME, Exit

_CONT, _SET_OPTIONS, _SEIZE, _LISTEN = 7, 0x4200, 0x4206, 0x4208
_ON_EXEC, _ON_FORK = 0x10, 0x2 | 0x4 | 0x8
_EXECED, _STOPPED = 4, 128
_ALL_CHILDREN = 0x40000000
_SHELLS = ("bash", "sh", "dash", "ash", "zsh")
_NOT_STARTED = (126, 127)  # what a shell's child exits with if it cannot run a command


def main() -> None:
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    waiting, ready = os.pipe()
    if (script := os.fork()) == 0:
        os.read(waiting, 1)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execve(sys.argv[1], sys.argv[1:], _first_environment())
    if ptrace(_SEIZE, script, 0, _ON_EXEC | _ON_FORK) == 0:  # an emulator has no ptrace
        open(EXITS, "w").close()
    os.write(ready, b".")
    programs: dict[int, Exit] = {}
    while True:
        pid, status = os.waitpid(-1, _ALL_CHILDREN)
        if os.WIFSTOPPED(status):
            event, number = status >> 16, os.WSTOPSIG(status)
            if event == _EXECED and pid != script and (started := _started(pid)):
                programs[pid] = started
                is_shell = os.path.basename(started["argv"][0]) in _SHELLS
                ptrace(_SET_OPTIONS, pid, 0, _ON_EXEC | (_ON_FORK if is_shell else 0))
            is_halted = event == _STOPPED and number != signal.SIGTRAP
            ptrace(_LISTEN if is_halted else _CONT, pid, 0, 0 if event else number)
            continue
        code = os.waitstatus_to_exitcode(status)
        if pid == script:
            sys.exit(code if code >= 0 else 128 - code)
        if (program := programs.pop(pid, None)) or code in _NOT_STARTED:
            with open(EXITS, "a") as file:
                ended = (program or Exit(name="", argv=[], code=0)) | {"code": code}
                file.write(json.dumps(ended) + "\n")


def _first_environment() -> dict[bytes, bytes]:
    """Python has by now put a locale of its own choosing in os.environ."""
    with open("/proc/self/environ", "rb") as file:
        pairs = [each.partition(b"=") for each in file.read().split(b"\0") if each]
    return {name: value for name, _, value in pairs}


def _started(pid: int) -> Exit | None:
    """Return the program that a process has just become, unless that is our own."""
    with contextlib.suppress(OSError):
        with open(f"/proc/{pid}/comm", "rb") as name, open(f"/proc/{pid}/cmdline", "rb") as words:
            called, argv = os.fsdecode(name.read()), os.fsdecode(words.read()).split("\0")[:-1]
        if argv and not any(f"insert(0, {HOME!r})" in each for each in argv):
            return Exit(name=called.strip().lstrip(".").removesuffix(".real"), argv=argv, code=0)
    return None
