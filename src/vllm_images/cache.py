"""Keep one bounded disk cache. Entries appear whole by rename, so parallel runs need no locks."""

from __future__ import annotations

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from vllm_images import atomic
from vllm_images.errors import BadInput

_DEFAULT_LIMIT_MB = 2048
_ABANDONED_AFTER_S = 3600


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
        return self.root / hashlib.sha256(key.encode("utf-8", "surrogateescape")).hexdigest()

    def find(self, key: str) -> Path | None:
        path = self.path(key)
        with suppress(OSError):
            os.utime(path)  # eviction goes by last use
        return path if path.is_file() else None

    def get(self, key: str) -> bytes | None:
        path = self.find(key)
        try:
            return path.read_bytes() if path else None
        except FileNotFoundError:
            return None

    def reserve(self, key: str) -> Path:
        """Return the path at which to put an entry, by way of atomic.replacing."""
        self.grew = True
        return self.path(key)

    def put(self, key: str, content: bytes) -> None:
        atomic.write(self.reserve(key), content)

    def trim(self) -> None:
        """Drop what killed runs left, then the least recently used entries over the limit."""
        if not self.grew or not self.root.is_dir():
            return
        entries = []
        for entry in os.scandir(self.root):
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
