"""Read each file once, by keeping the results in the cache under its content."""

import hashlib
import marshal
from collections.abc import Callable
from dataclasses import dataclass
from posixpath import splitext
from typing import Any, TypeVar, cast

from vllm_images.cache import Cache
from vllm_images.check.own_code import code_hash
from vllm_images.check.patches.flaws import BY_SUFFIX, Flaw
from vllm_images.check.patches.references import Needs, read_needs
from vllm_images.check.python.outline import make_outline
from vllm_images.check.python.outliner import Outliner

Value = TypeVar("Value")
_CODE = ("check/patches/flaws.py", "check/patches/references.py", "check/python/syntax.py")


@dataclass(frozen=True)
class CachedReader:
    outliner: Outliner = make_outline
    cache: Cache | None = None

    def needs(self, source: bytes) -> Needs:
        return self._kept(read_needs, source)

    def flaws(self, path: str, source: bytes) -> list[Flaw]:
        find = BY_SUFFIX.get(splitext(path)[1])
        return self._kept(find, source) if find else []

    def _kept(self, read: Callable[[bytes], Value], source: bytes) -> Value:
        key = f"{read.__name__} {code_hash(*_CODE)} {hashlib.sha256(source).hexdigest()}"
        if self.cache and (content := self.cache.get(key)):
            return cast(Value, marshal.loads(content))
        value = read(source)
        if self.cache:
            self.cache.put(key, marshal.dumps(cast(Any, value)))
        return value
