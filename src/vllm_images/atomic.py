"""Write a file whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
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
