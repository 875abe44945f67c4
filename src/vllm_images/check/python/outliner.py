"""Cache outlines, each of which depends only on its source and on this package's code.

They are stored with marshal, which keeps their tuples where JSON would make lists.
"""

import functools
import hashlib
import marshal
from collections.abc import Callable
from typing import cast

from vllm_images.cache import Cache
from vllm_images.check.own_code import code_hash
from vllm_images.check.python.outline import Outline, make_outline

Outliner = Callable[[bytes], Outline | None]


def cached_outliner(cache: Cache) -> Outliner:
    reader = code_hash("check/python/*.py")

    @functools.lru_cache(maxsize=256)
    def outliner(source: bytes) -> Outline | None:
        key = f"outline {reader} {hashlib.sha256(source).hexdigest()}"
        content = cache.get(key)
        if content is None:
            content = marshal.dumps(make_outline(source))  # type: ignore[arg-type]
            cache.put(key, content)
        return cast(Outline | None, marshal.loads(content))

    return outliner
