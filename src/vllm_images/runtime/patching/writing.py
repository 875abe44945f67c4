"""Write changed files to the build container's disk, keeping owners and modes."""

import contextlib
import os
import shutil

from .tree import Changes


def write_all(writes: Changes) -> None:
    """Stage every file before moving any, so that a full disk changes nothing."""
    staged = {path: f"{path}.vllm-images-new" for path in writes if writes[path] is not None}
    try:
        for path, temporary in staged.items():
            _stage(path, temporary, writes[path] or b"")
        for path in writes:
            if path in staged:
                os.replace(staged[path], path)
            elif os.path.lexists(path):
                os.unlink(path)
    finally:
        for temporary in staged.values():
            with contextlib.suppress(OSError):
                os.unlink(temporary)


def move_in(staged: str, path: str, mode: int) -> None:
    """Put a file at a path as root's, as COPY would, and make the folders that it lacks."""
    os.umask(0o022)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)  # it may be a hard link, whose other names must keep their content
    shutil.copyfile(staged, path)
    os.chmod(path, mode)


def _stage(path: str, temporary: str, content: bytes) -> None:
    folder = os.path.dirname(path)
    _make_folder(folder)
    try:
        with open(temporary, "wb") as file:
            file.write(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None  # a full disk names no file
    exists = os.path.exists(path)
    like = os.stat(path if exists else folder)
    _own(temporary, like, like.st_mode & 0o7777 if exists else 0o644)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        _make_folder(parent)
        os.mkdir(folder)
        _own(folder, os.stat(parent), 0o755)


def _own(path: str, like: os.stat_result, mode: int) -> None:
    if os.geteuid() == 0:
        os.chown(path, like.st_uid, like.st_gid)
    os.chmod(path, mode)
