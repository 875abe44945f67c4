"""Write a file, or a set of files, whole or not at all."""

import errno
import fcntl
import glob
import hashlib
import json
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

Contents = Mapping[Path, bytes | None]  # None deletes the file
JOURNAL = ".vllm-images-undo"
PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}{PARTIAL}")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:  # a full disk names no file, and nobody knows the temporary one
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or error.filename == str(temporary):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write(path: Path, content: bytes, mode: int | None = None) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)
        if mode is not None:
            temporary.chmod(mode)


def write_all(contents: Contents, within: Path, modes: Mapping[Path, int] | None = None) -> None:
    """Write files in their order, delete others, and remove the folders that this leaves empty.

    Every file is staged before any is moved, so a full disk changes nothing.
    """
    try:
        with ExitStack() as held, ExitStack() as staged:
            for path, content in reversed([*contents.items()]):  # as a stack unwinds backwards
                if content is None:
                    continue
                temporary = staged.enter_context(replacing(path))
                temporary.write_bytes(content)
                kept = path.stat().st_mode if path.exists() else None
                if mode := (modes or {}).get(path, kept):
                    temporary.chmod(mode)
            held.enter_context(_signals_held())
            staged.close()
            for path in (path for path, content in contents.items() if content is None):
                path.unlink(missing_ok=True)
    finally:
        for path in (path for path in contents if not path.exists()):
            _remove_empty(path.parent, within)


def commit(root: Path, stages: Sequence[Contents], modes: Mapping[Path, int] | None = None) -> None:
    """Write one stage after another. If that is cut short, even by a kill, it is all undone."""
    if not any(stages):
        return
    with _signals_held(), _locked(root):
        journal = {}
        for path in {path for stage in stages for path in stage}:
            old, mode = _read(path), path.stat().st_mode if path.exists() else 0
            ours = [_hash(stage[path]) for stage in stages if path in stage]
            journal[os.path.relpath(path, root)] = [None if old is None else old.hex(), mode, ours]
        write(root / JOURNAL, json.dumps(journal).encode())
        try:
            for stage in stages:
                write_all(stage, root, modes)
        except BaseException:
            _undo(root)
            raise
        (root / JOURNAL).unlink()


def recover(root: Path) -> bool:
    """Undo a `commit` that was killed, and tell whether there was one."""
    if not (root / JOURNAL).exists():
        return False
    with _locked(root):  # which waits for one that is still running
        is_left = (root / JOURNAL).exists()
        if is_left:
            _undo(root)
        return is_left


def _undo(root: Path) -> None:
    """A file that has been edited since stays as it is."""
    contents, modes = {}, {}
    for name, (old, mode, ours) in json.loads((root / JOURNAL).read_bytes()).items():
        path = (root / name).resolve()
        if path.is_relative_to(root):
            for staged in path.parent.glob(f".{glob.escape(path.name)}.*{PARTIAL}"):
                staged.unlink()
            if _hash(_read(path)) in ours:
                contents[path], modes[path] = None if old is None else bytes.fromhex(old), mode
    write_all(contents, root, modes)
    (root / JOURNAL).unlink()


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _hash(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Let SIGINT and SIGTERM wait. A mask would not do, as another thread could take them."""
    came: list[int] = []
    try:
        with ExitStack() as handlers:
            with suppress(ValueError):  # only the main thread is ever interrupted
                for number in (signal.SIGINT, signal.SIGTERM):
                    usual = signal.signal(number, lambda number, _: came.append(number))
                    handlers.callback(signal.signal, number, usual)
            yield
    finally:
        for each in came:
            signal.raise_signal(each)


def _remove_empty(folder: Path, within: Path) -> None:
    with suppress(OSError):
        while within in folder.parents:
            folder.rmdir()
            folder = folder.parent
