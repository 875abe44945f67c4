"""Answer in place of the programs that need an accelerator, a network or a running server."""

import contextlib
import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time

from . import disk, hook, placing
from .protocol import (
    AS_INSTALLED,
    EVENTS,
    LARGEST_FILE,
    REQUEST,
    STATE,
    Call,
    Role,
    ScriptRequest,
    State,
)

_LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.[\d.]+|0\.0\.0\.0|\[::1?\])([:/].*)?")
_REFUSED = {"curl": 7, "wget": 4}
_SERVER_START_S = 1


def main(name: str = "", path: str = "") -> None:
    """Stand in for the program at a path. The hook gives no path, and pip's whole command."""
    with open(REQUEST) as first, open(STATE) as second:
        request: ScriptRequest = json.load(first)
        state: State = json.load(second)
    argv, real = [name, *sys.argv[1:]], placing.set_aside(path)
    if not path:
        argv = ["pip", *sys.argv[sys.argv.index("install") :]]
        code = _install(sys.argv[2:], request, state)
        _finish("installer", argv, state, code)
    elif name in request["answers"]:
        _finish("answer", argv, state, said=request["answers"][name])
    elif name == "vllm":
        hook.record_if_server(EVENTS, name, argv[1:])
    elif name == "uv":
        if argv[1:3] in (["pip", "install"], ["pip", "sync"]):
            _finish("installer", argv, state, _install([real, *argv[1:]], request, state))
    elif name in placing.PATCH_TOOLS:
        if name == "patch" or {"apply", "am"} & set(argv):
            _finish("patcher", argv, state, subprocess.call(argv, executable=real, close_fds=False))
    elif name in placing.MODEL_TOOLS:
        _finish("model", argv, state, said=_downloaded_to(argv))
    elif name not in placing.WEB_TOOLS:
        _finish("accelerator", argv, state)
    elif any(map(_LOOPBACK.fullmatch, argv)):
        _answer_wait(argv, state)
    elif not request["has_network"] and any(re.match("(https?|ftp)://", each) for each in argv):
        _finish("download", argv, state)
    if not os.path.exists(real):
        print(f"{name}: command not found", file=sys.stderr)
        sys.exit(127)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python ignores, and exec would pass on
    os.execv(real, argv)


def _finish(role: Role, argv: list[str], state: State, code: int = 0, said: str = "") -> None:
    output = os.fstat(1)
    is_read = output.st_ino != state["log"] and not stat.S_ISCHR(output.st_mode)
    stdin = os.path.realpath("/proc/self/fd/0") * os.path.isfile("/proc/self/fd/0")
    call = Call(role=role, argv=argv, folder=os.getcwd(), code=code, is_read=is_read, stdin=stdin)
    with open(f"{EVENTS}/calls", "a") as file:
        file.write(json.dumps(call) + "\n")
    if said:
        print(said)
    sys.exit(code)


def _downloaded_to(argv: list[str]) -> str:
    """Return what stands for the path that a download prints: its folder, or the model's name."""
    if argv[1:2] != ["download"]:
        return ""
    words = [part for word in argv[2:] for part in re.split("(?<=dir)=", word, maxsplit=1)]
    pairs = list(zip(["", *words], words, strict=False))
    for before, word in pairs:
        if before in ("--local-dir", "--local_dir"):
            os.makedirs(word, exist_ok=True)
            return os.path.abspath(word)
    is_free = ("--quiet", "--force-download", "--resume-download", "--model")
    named = (w for before, w in pairs if w[:1] != "-" and (before[:2] != "--" or before in is_free))
    return next(named, "")


def _answer_wait(argv: list[str], state: State) -> None:
    """Say at first that nothing listens, which is true, and let a loop that asks again go on."""
    time.sleep(_SERVER_START_S)  # if the server has just been started, the run ends meanwhile
    asked = [each["argv"] for each in disk.calls()]
    if argv in asked or any(each.startswith(("--retry", "--tries")) for each in argv):
        wants_status = any("http_code" in each for each in argv)
        _finish("wait", argv, state, said="200" * wants_status)
    _finish("wait", argv, state, _REFUSED[argv[0]])


def _install(command: list[str], request: ScriptRequest, state: State) -> int:
    """Run a real installer, and keep its files so that a later edit of them can be told apart."""
    before = disk.distributions(state["sites"])
    hurry = {} if request["has_network"] else {"PIP_RETRIES": "0", "UV_OFFLINE": "1"}
    code = subprocess.call(command, env={**os.environ, **hurry, hook.WRAPPED: "1"})
    for info, identity in disk.distributions(state["sites"]).items():
        for path in disk.recorded_files(info) if before.get(info) != identity else ():
            with contextlib.suppress(OSError):
                if os.path.getsize(path) <= LARGEST_FILE:
                    os.makedirs(os.path.dirname(AS_INSTALLED + path), exist_ok=True)
                    shutil.copyfile(path, AS_INSTALLED + path)
    placing.place_stand_ins(state["programs"], state["python"])
    return code
