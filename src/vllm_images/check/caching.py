"""Keep a check's result in the cache, for as long as every file that it read stays the same."""

import json
from collections.abc import Callable

from vllm_images.cache import Cache
from vllm_images.check.own_code import code_hash
from vllm_images.check.problems import Problem
from vllm_images.runtime.patching.judge import content_hash
from vllm_images.runtime.patching.tree import Overlay, Tree
from vllm_images.sources import browsing

_CODE = ("check/**/*.py", "verifier/dry/request.py", "accelerators.py", "catalog/flag_view.py")


class RecordingTree(Overlay, browsing.Browsable):
    """This tree notes each file that is read from it, and each folder that is listed."""

    def __init__(self, base: Tree) -> None:
        super().__init__(base)
        self.seen: dict[str, bytes | None] = {}

    def read(self, path: str) -> bytes | None:
        if path not in self.seen:
            self.seen[path] = self._listing(path) if path[-1:] == "/" else self.base.read(path)
        return self.seen[path]

    def names_in(self, folder: str) -> set[str] | None:
        listed = self.read(f"{folder}/")
        return None if listed is None else set(json.loads(listed))

    def remembered(
        self, cache: Cache | None, question: str, judge: Callable[[], list[Problem]]
    ) -> list[Problem]:
        """Return what `judge` finds in this tree. The question is all else that decides that."""
        key = f"problems {code_hash(*_CODE)} {question}"
        if cache and (content := cache.get(key)):
            hashes, problems = json.loads(content)
            if all(content_hash(self.read(path)) == each for path, each in hashes.items()):
                return [Problem(*each)._replace(key=tuple(each[4])) for each in problems]
        problems = judge()
        if cache:
            hashes = {path: content_hash(each) for path, each in self.seen.items()}
            cache.put(key, json.dumps([hashes, problems]).encode())
        return problems

    def _listing(self, folder: str) -> bytes | None:
        names = browsing.names_in(self.base, folder[:-1])
        return None if names is None else json.dumps(sorted(names)).encode()
