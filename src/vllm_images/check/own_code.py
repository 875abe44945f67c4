"""Hash our own code for a cache key, so that no result outlives the code that made it."""

import functools
import hashlib
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def code_hash(*patterns: str) -> str:
    """Return a hash of this Python's version and of our files that match, such as check/*.py."""
    files = [path for pattern in patterns for path in sorted(_PACKAGE.glob(pattern))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files)) + sys.version.encode()).hexdigest()
