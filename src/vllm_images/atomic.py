"""Write a file, or a set of files, whole or not at all."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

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


def write_all(
    contents: Mapping[Path, bytes | None], within: Path, modes: Mapping[Path, int] | None = None
) -> None:
    """Write and delete files, and remove the folders under `within` that this leaves empty.

    Every file is staged before any is moved, so a full disk changes nothing.
    """
    try:
        with ExitStack() as staged:
            for path, content in contents.items():
                if content is not None:
                    temporary = staged.enter_context(replacing(path))
                    temporary.write_bytes(content)
                    kept = path.stat().st_mode if path.exists() else None
                    if mode := (modes or {}).get(path, kept):
                        temporary.chmod(mode)
        for path in (path for path, content in contents.items() if content is None):
            path.unlink(missing_ok=True)
    finally:
        for path in (path for path in contents if not path.exists()):
            _remove_empty(path.parent, within)


def _remove_empty(folder: Path, within: Path) -> None:
    with suppress(OSError):
        while within in folder.parents:
            folder.rmdir()
            folder = folder.parent
