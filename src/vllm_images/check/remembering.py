"""Keep a judgement in the cache, for as long as every file that it read stays the same."""

import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from vllm_images.cache import Cache
from vllm_images.check.problems import Problem
from vllm_images.runtime.patching.judge import content_hash
from vllm_images.runtime.patching.tree import Overlay, Tree


class _Watched(Overlay):
    def __init__(self, base: Tree) -> None:
        super().__init__(base)
        self.seen: dict[str, bytes | None] = {}

    def read(self, path: str) -> bytes | None:
        if path not in self.seen:
            self.seen[path] = self.base.read(path)
        return self.seen[path]


def remembered(
    cache: Cache | None, question: str, tree: Tree, judge: Callable[[Tree], list[Problem]]
) -> list[Problem]:
    """Return what `judge` finds in the tree. The question is all else that this depends on."""
    key, watched = f"problems {_code()} {question}", _Watched(tree)
    if cache and (content := cache.get(key)):
        hashes, problems = json.loads(content)
        if all(content_hash(watched.read(path)) == each for path, each in hashes.items()):
            return [Problem(*each) for each in problems]
    problems = judge(watched)
    if cache:
        hashes = {path: content_hash(each) for path, each in watched.seen.items()}
        cache.put(key, json.dumps([hashes, problems]).encode())
    return problems


@functools.cache
def _code() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
