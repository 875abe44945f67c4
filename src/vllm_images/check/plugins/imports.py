"""Check an installed plugin package, such as vllm-ascend, against the vLLM beside it."""

import functools
from collections.abc import Iterable, Iterator

from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.patches.references import Imported
from vllm_images.check.patches.resolver import Missing, Resolver
from vllm_images.check.plugins.reach import path_of
from vllm_images.check.problems import BASE, ERROR, UNCHECKED, WARNING, Problem
from vllm_images.check.python.modules import absolute
from vllm_images.runtime import PLUGIN_PREFIX
from vllm_images.runtime.patching.tree import Tree
from vllm_images.sources.browsing import python_files

_NAMES_SHOWN = 5


def plugin_problems(
    packages: Iterable[str], tree: Tree, reader: CachedReader, unseen: str, own_worker: bool
) -> Iterator[Problem]:
    """Yield one problem for each plugin that needs what this vLLM lacks."""
    for package in (name for name in packages if not name.startswith(PLUGIN_PREFIX)):
        plugin = _Plugin(package, tree, reader)
        if not (faults := plugin.faults(plugin.loaded(plugin.starts, surely=False), surely=False)):
            continue
        fatal = plugin.fatal(own_worker)
        path, line, missing = (fatal or faults)[0]
        effect = "cannot load" if fatal else "will probably fail"
        message = f"{effect} on this vLLM, at {path}:{line}: {missing}. {plugin.summary()}"
        if unseen:
            yield Problem(UNCHECKED, package, f"{message} ({unseen})", "platform-plugin", [BASE])
        else:
            yield Problem(ERROR if fatal else WARNING, package, message, "platform-plugin", [BASE])


class _Plugin:
    def __init__(self, package: str, tree: Tree, reader: CachedReader) -> None:
        self.package, self.tree = package, tree
        self.needs = functools.cache(lambda path: reader.needs(tree.read(path) or b""))
        self._faults = functools.cache(self._faults_in)
        # vLLM loads the platform that the package names, which then chooses one of its workers.
        self.platforms = self._homes(filter(None, [self._own_path(package)]), "Platform")
        self.files = (
            list(python_files(tree, package)) if self.platforms else self.loaded([package], False)
        )
        handled = {name for path in self.files for name in self.needs(path)["handled"]}
        self.resolver = Resolver(tree, reader.outliner, handled)
        self.workers = self._homes(self.files if self.platforms else [], "Worker")
        self.starts = [package, *self.platforms, *self.workers]

    def loaded(self, modules: Iterable[str], surely: bool) -> list[str]:
        """Return the plugin's files that these modules may bring in, or surely do on import."""
        found: dict[str, None] = {}
        pending, seen = list(modules), set()
        for module in pending:
            path = None if module in seen else self._own_path(module)
            pending += [module.rpartition(".")[0]] if "." in module and module not in seen else []
            seen.add(module)
            if path:
                found[path] = None
                pending += (
                    f"{absolute(path, written)}.{name}".rstrip(".")
                    for written, name in self._imports(path, surely)
                )
        return list(found)

    def faults(self, paths: Iterable[str], surely: bool) -> list[tuple[str, int, Missing]]:
        return [
            (path, line, missing)
            for path in paths
            for line, missing, on_import in self._faults(path)
            if on_import or not surely
        ]

    def fatal(self, own_worker: bool) -> list[tuple[str, int, Missing]]:
        """Return the faults that stop every platform, or else every worker, from being imported."""
        for choices in (self.platforms, [] if own_worker else self.workers):
            found = [self.faults(self.loaded([each], surely=True), surely=True) for each in choices]
            if found and all(found):
                return min(found, key=len)
        return []

    def summary(self) -> str:
        gone = sorted({missing for _, _, missing in self.faults(self.files, surely=False)})
        modules = [each.module for each in gone if not each.name]
        names = [".".join(each) for each in gone if each.name and ".".join(each) not in modules]
        more = ", ..." if len(names) > _NAMES_SHOWN else ""
        said = [f"{_gone(modules, 'module')}: {', '.join(modules)}."] if modules else []
        said += (
            [f"{_gone(names, 'name')}: {', '.join(names[:_NAMES_SHOWN])}{more}"] if names else []
        )
        return " ".join(said)

    def _faults_in(self, path: str) -> list[tuple[int, Missing, bool]]:
        return [
            (each[0], missing, each[3])
            for each in self.needs(path)["references"]
            if each[1][0].partition(".")[0] == "vllm"
            and (missing := self.resolver.missing(path, each))
        ]

    def _imports(self, path: str, surely: bool) -> list[Imported]:
        needs = self.needs(path)
        return [each[1] for each in needs["references"] if each[3]] if surely else needs["imports"]

    def _own_path(self, module: str) -> str | None:
        return path_of(module, self.tree) if module.partition(".")[0] == self.package else None

    def _homes(self, paths: Iterable[str], kind: str) -> list[str]:
        """Return the plugin's modules that hold a class of this kind which these files name."""
        named = (text.rpartition(".") for path in paths for text in self.needs(path)["classes"])
        return sorted({home for home, _, name in named if kind in name and self._own_path(home)})


def _gone(things: list[str], noun: str) -> str:
    if len(things) == 1:
        return f"1 {noun} that it imports is gone"
    return f"{len(things)} {noun}s that it imports are gone"
