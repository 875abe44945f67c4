"""Run someone's own script, unmodified, and learn what it changed."""

import contextlib
import os
import signal
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from typing import Literal

from .compiling import compile_error
from .installed import Installed
from .model import Patch, State, Verdict
from .tree import Changes

_LARGEST_DIFFED = 2 << 20
_TRACEBACK = "Traceback (most recent call last):"
_BINARY = b"\0"
_CANNOT_TELL = (
    "Either the base has the fix already, or the script no longer fits it. Add a `fixed_when` "
    "to tell those apart"
)

Snapshot = dict[str, tuple[tuple[int, int, int], bytes]]


class _Crash(Exception):
    pass


def run_script(patch: Patch, folder: str, tree: Installed) -> Verdict:
    """Apply a script, between two checks if it has them. The tree must know every package."""
    name, can_check = patch["name"], "exit" in patch["script"]
    try:
        state, output = _check(patch, folder, tree) if can_check else ("needed", "")
        if state != "needed":
            return Verdict(name, state, output, retire=state == "present")
        old = _snapshot(tree, {})
        code, log = _run(patch, "apply", folder, tree)
        if code:
            raise _Crash(f"the script failed to apply the patch, with exit code {code}\n{log}")
        if can_check:
            state, output = _check(patch, folder, tree)
            if state != "present":
                raise _Crash(
                    f"the script applied the patch, but its own check then says `{state}`, not "
                    f"`present`\n{output}"
                )
    except _Crash as crash:
        return Verdict(name, "error", str(crash).strip())
    new = _snapshot(tree, old)
    changes: Changes = {}
    before: Changes = {}
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) != new.get(path):
            was, now = zlib.decompress(old[path][1]) if path in old else None, tree.read(path)
            if was != now:
                before[path], changes[path] = was, now
    if not changes:
        doubt = "" if can_check else f". {_CANNOT_TELL}\n{log}".rstrip()
        return Verdict(
            name, "error", f"the script succeeded, but changed no installed package{doubt}"
        )
    error = compile_error(changes, before)
    rejects = [path for path, new in changes.items() if new and path.endswith(".rej")]
    if rejects and not can_check and "partial" not in patch:
        error = (
            f"it left rejected hunks in {rejects[0]}; `partial` in patch.yaml allows that\n{log}"
        )
    return Verdict(name, "error", error) if error else Verdict(name, "needed", "", changes, before)


def _check(patch: Patch, folder: str, tree: Installed) -> tuple[State, str]:
    before = _identities(tree)
    code, output = _run(patch, "check", folder, tree)
    if written := sorted({place for place, _ in before ^ _identities(tree)}):
        raise _Crash(
            f"the script's check must change nothing, but it wrote {', '.join(written[:5])}"
        )
    states = {number: state for state, number in patch["script"]["exit"].items()}
    # Python exits 1 on an uncaught exception, which many scripts also use for "needed".
    if code not in states or (code == 1 and (_TRACEBACK in output or "SyntaxError: " in output)):
        raise _Crash(f"the script's check crashed with exit code {code}\n{output}")
    return states[code], output


def _run(
    patch: Patch, step: Literal["check", "apply"], folder: str, tree: Installed
) -> tuple[int, str]:
    script, python = patch["script"], tree.site.python
    target = tree.place(script["target"]) if "target" in script else None
    arguments = [each.replace("{target}", target or "") for each in script[step]]
    program = "bash" if script["path"].endswith(".sh") else python
    path = f"{os.path.dirname(python)}:{os.environ.get('PATH', '')}"
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [program, os.path.join(folder, script["path"]), *arguments],
            cwd=folder,
            env={**os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            code = process.wait(script["timeout"])
        except subprocess.TimeoutExpired:
            raise _Crash(f"{step} ran past its time limit of {script['timeout']} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(max(log.seek(0, os.SEEK_END) - 8000, 0))
        return code, log.read().decode("utf-8", "replace").strip()


def _snapshot(tree: Installed, known: Snapshot) -> Snapshot:
    """Return each installed file's identity, with its text so that a change can be diffed."""
    snapshot: Snapshot = {}
    for path, place in _files(tree):
        identity = _identity(place)
        text = _BINARY
        if not known and identity[1] <= _LARGEST_DIFFED and not place.endswith(".so"):
            text = tree.filesystem.read(place) or b""
        unchanged = path in known and known[path][0] == identity
        snapshot[path] = known[path] if unchanged else (identity, zlib.compress(text, 1))
    return snapshot


def _identities(tree: Installed) -> set[tuple[str, tuple[int, int, int]]]:
    """Return the identity of each installed file, and of each entry beside the packages."""
    names = set(tree.filesystem.listdir(tree.site.install_dir)) - {"__pycache__"}
    beside = (os.path.join(tree.site.install_dir, name) for name in names)
    places = [*(place for _, place in _files(tree)), *filter(os.path.exists, beside)]
    return {(place, (0, 0, 0) if os.path.isdir(place) else _identity(place)) for place in places}


def _identity(place: str) -> tuple[int, int, int]:
    status = os.stat(place)
    return status.st_ino, status.st_size, status.st_ctime_ns


def _files(tree: Installed) -> Iterator[tuple[str, str]]:
    for package, root in tree.site.roots.items():
        for folder, subfolders, names in os.walk(root) if root else ():
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            for place in (os.path.join(folder, name) for name in names):
                if os.path.isfile(place):
                    yield package + place[len(root or "") :], place
