"""Keep one bounded disk cache. Entries appear whole by rename, so parallel runs need no locks."""

from __future__ import annotations

import hashlib
import mmap
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from isal.isal_zlib import crc32

from vllm_images import atomic
from vllm_images.errors import BadInput

_DEFAULT_LIMIT_MB = 2048
_ABANDONED_AFTER_S = 3600
SEAL_BYTES = 12
_OWN_NAME = re.compile(rf"[0-9a-f]{{64}}|\.[0-9a-f]{{64}}\..*{atomic.PARTIAL}")


class Cache:
    def __init__(self, root: Path, limit: int) -> None:
        self.root = root
        self.limit = limit
        self.grew = False

    @classmethod
    def default(cls) -> Cache:
        import platformdirs

        root = os.environ.get("VLLM_IMAGES_CACHE") or platformdirs.user_cache_dir("vllm-images")
        limit = os.environ.get("VLLM_IMAGES_CACHE_MB") or str(_DEFAULT_LIMIT_MB)
        if not limit.isdecimal():
            raise BadInput(f"VLLM_IMAGES_CACHE_MB is {limit!r}, not a whole number of megabytes")
        return cls(Path(root).absolute() / "entries", int(limit) << 20)

    def path(self, key: str) -> Path:
        """Keys are hashed, so no name from a layer or a wheel ever becomes a path."""
        named = f"sealed {key}".encode("utf-8", "surrogateescape")  # unlike 0.1.0's, with no seal
        return self.root / hashlib.sha256(named).hexdigest()

    def find(self, key: str) -> Path | None:
        """Return a sound entry's path. SQLite and zip readers both ignore the seal at its end."""
        try:
            with (path := self.path(key)).open("rb") as file:
                size = os.fstat(file.fileno()).st_size - SEAL_BYTES
                is_sound = size >= 0 and _seal(file, size) == file.read()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)  # eviction goes by last use
        return path if is_sound else None

    def get(self, key: str) -> bytes | None:
        path = self.find(key)
        try:
            return path.read_bytes()[:-SEAL_BYTES] if path else None
        except FileNotFoundError:
            return None

    def mapped(self, key: str) -> memoryview | None:
        """Return a large entry, of which only the parts that are used take memory."""
        with suppress(OSError):
            if path := self.find(key):
                with path.open("rb") as file:
                    whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                return memoryview(whole)[:-SEAL_BYTES]
        return None

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        """Yield a path to write an entry to. It is sealed and named if the block succeeds."""
        self.grew = True
        with atomic.replacing(self.path(key)) as temporary:
            yield temporary
            with temporary.open("r+b") as file:
                file.write(_seal(file, temporary.stat().st_size))

    def put(self, key: str, content: bytes) -> None:
        with self.writing(key) as temporary:
            temporary.write_bytes(content)

    def trim(self) -> None:
        """Drop what killed runs left, then the least recently used entries over the limit."""
        if not self.grew or not self.root.is_dir():
            return
        entries = []
        for entry in (each for each in os.scandir(self.root) if _OWN_NAME.fullmatch(each.name)):
            with suppress(FileNotFoundError):  # another run may be trimming too
                status = entry.stat()
                if not entry.name.endswith(atomic.PARTIAL):
                    entries.append((status.st_mtime, status.st_size, entry.path))
                elif status.st_mtime < time.time() - _ABANDONED_AFTER_S:
                    os.unlink(entry.path)
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.limit:
                Path(path).unlink(missing_ok=True)


def _seal(file: BinaryIO, size: int) -> bytes:
    """Return the length and checksum of the next bytes, which show a crash's or a disk's damage."""
    checksum = 0
    for start in range(0, size, 1 << 20):
        checksum = crc32(file.read(min(1 << 20, size - start)), checksum)
    return size.to_bytes(8) + checksum.to_bytes(4)
