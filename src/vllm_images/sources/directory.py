"""Read a checkout, a site-packages folder, or one package's own folder."""

import re
from pathlib import Path

from vllm_images.runtime.locating.distributions import versions_and_plugins
from vllm_images.runtime.locating.filesystem import Disk
from vllm_images.sources import Source
from vllm_images.sources.browsing import Browsable


class Directory(Browsable):
    def __init__(self, folder: Path) -> None:
        folder = folder.resolve()
        self.only = folder.name if (folder / "__init__.py").is_file() else None
        self.folders = [folder.parent] if self.only else [folder, folder / "src"]
        self.versions, self.plugins = versions_and_plugins(Disk(), map(str, self.folders))

    def read(self, path: str) -> bytes | None:
        package, _, rest = path.partition("/")
        root = self._root(package) if rest else self.folders[0]
        return Disk().read(str(root / (rest or package))) if root else None

    def has_package(self, name: str) -> bool | None:
        root = self._root(name)
        # A checkout's top has the package's name too, but is not the package.
        return True if root and not (root / "pyproject.toml").is_file() else None

    def version(self, distribution: str) -> str | None:
        return self.versions.get(distribution)

    def names_in(self, folder: str) -> set[str]:
        package, _, rest = folder.partition("/")
        root = self._root(package)
        return set(Disk().listdir(str(root / rest)) if root else ())

    def _root(self, name: str) -> Path | None:
        places = (folder / name for folder in self.folders if self.only in (None, name))
        return next((place for place in places if place.is_dir()), None)


def open_directory(label: str, folder: Path) -> Source:
    tree = Directory(folder)
    # A checkout has no entry points on disk; vLLM's plugins are named vllm_SOMETHING.
    names = {name for each in tree.folders for name in Disk().listdir(str(each))}
    likely = {name for name in names if re.fullmatch(r"vllm_\w+", name) and tree.has_package(name)}
    return Source(label, tree, {name: [] for name in sorted(likely)} | tree.plugins)
