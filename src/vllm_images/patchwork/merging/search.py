"""Search the files of a release. Each package is listed and read at most once."""

import functools
from collections.abc import Iterator
from posixpath import basename

from vllm_images.patchwork.merging.aligning import likeness
from vllm_images.patchwork.merging.units import definitions, is_class, parse
from vllm_images.runtime.patching.tree import Changes, Tree, package_of, to_bytes, to_text
from vllm_images.sources.browsing import names_in, python_files, read_all

ALIKE = 0.5  # as much as git asks of a renamed file


class MoveSearch:
    def __init__(self, ancestor: Tree, changes: Changes, onto: Tree) -> None:
        self.ancestor = ancestor
        self.changes = changes
        self.onto = onto
        self._modules = functools.cache(lambda top: read_all(onto, [*python_files(onto, top)]))
        self._new_paths = functools.cache(lambda top: [*self._new_in(top)])

    def holding(self, path: str, text: str) -> dict[str, str]:
        """Return upstream's modules that have this text, in the package of that path."""
        wanted, modules = to_bytes(text), self._modules(package_of(path))
        return {each: to_text(content) for each, content in modules.items() if wanted in content}

    def new_homes(self, path: str, old: bytes) -> list[str]:
        """Return the new files that may be this one, moved. Only a single one is an answer."""
        is_python = path.endswith(".py")
        paths = [
            each
            for each in self._new_paths(package_of(path))
            if (each.endswith(".py") if is_python else basename(each) == basename(path))
        ]
        text, new = to_text(old), read_all(self.onto, paths)
        # A new model is often a copy of an old one, so being alike is not enough.
        alike = [each for each in new if likeness(text, to_text(new[each])) >= ALIKE]
        names = defined(text) if is_python else set()
        if names:
            kin = [x for x in alike if 2 * len(names & defined(to_text(new[x]))) > len(names)]
        else:
            kin = [x for x in alike if not is_python or _last_name(x) == _last_name(path)]
        return kin or [each for each in alike if is_python and self._took_users(each, path)]

    def _took_users(self, new_path: str, path: str) -> bool:
        """Tell whether the older files that import a new module mostly imported this one."""
        old, new = (f"from {module_of(each)} import" for each in (path, new_path))
        users = read_all(self.ancestor, self.holding(path, new)).values()
        return 2 * sum(to_bytes(old) in each for each in users) > len(users)

    def _new_in(self, folder: str) -> Iterator[str]:
        had = names_in(self.ancestor, folder)
        for name in sorted(names_in(self.onto, folder) or ()):
            path = f"{folder}/{name}"
            if "." not in name and name != "__pycache__" and names_in(self.onto, path):
                yield from self._new_in(path)
            elif self.ancestor.read(path) is None if had is None else name not in had:
                yield path


def defined(text: str) -> set[str]:
    """Return the names of a module's own classes, or of its functions if it has no class."""
    found = definitions(module).values() if (module := parse(text)) else []
    return {each.name for each in found if is_class(each)} or {each.name for each in found}


def _last_name(path: str) -> str:
    return module_of(path).rpartition(".")[2]


def module_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
