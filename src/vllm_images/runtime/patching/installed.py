"""Show the serving packages as a tree, and say where a change to them is written."""

from posixpath import basename, dirname, join

from .. import PLUGIN_PREFIX
from ..locating.filesystem import Filesystem
from ..locating.interpreter import Environment
from ..locating.survey import LocateError, Site
from .tree import Changes


class Installed:
    def __init__(self, filesystem: Filesystem, site: Site) -> None:
        self.filesystem = filesystem
        self.site = site

    def read(self, path: str) -> bytes | None:
        place = self.place(path)
        return self.filesystem.read(place) if place else None

    def has_package(self, name: str) -> bool | None:
        return self.site.roots[name] is not None if name in self.site.roots else None

    def version(self, distribution: str) -> str | None:
        return self.site.versions.get(distribution)

    def place(self, path: str) -> str | None:
        package, _, rest = path.partition("/")
        root = self.site.roots.get(package)
        if root:
            return join(root, rest)
        if path.removesuffix(".py") in self.site.plugins:  # one that is a single module
            places = (join(folder, path) for folder in self.site.directories)
            return next(filter(self.filesystem.is_file, places), None)
        return join(self.site.install_dir, path) if path.startswith(PLUGIN_PREFIX) else None

    def writes(self, changes: Changes, env: Environment) -> Changes:
        """Return the changes by absolute path, and remove bytecode that would outlive them."""
        writes: Changes = {}
        changed = set(map(self.place, changes))
        for path, content in changes.items():
            place = self.place(path)
            if place is None:
                raise LocateError(f"{path} is not in an installed package")
            writes[place if content is None else self.filesystem.realpath(place)] = content
            if place.endswith(".py"):
                self._require_importable(place, changed)
                writes.update(dict.fromkeys(self._bytecode(place, env)))
        return writes

    def _require_importable(self, source: str, changed: set[str | None]) -> None:
        folder, stem = dirname(source), basename(source).removesuffix(".py")
        compiled = (name for name in self.filesystem.listdir(folder) if name.endswith(".so"))
        ahead = [join(folder, name) for name in compiled if name.startswith(f"{stem}.")]
        for path in filter(self.filesystem.is_file, [*ahead, join(folder, stem, "__init__.py")]):
            if path not in changed:
                raise LocateError(
                    f"Python imports {path}, and would never read the patched {source}"
                )

    def _bytecode(self, source: str, env: Environment) -> list[str]:
        folder, stem = dirname(source), basename(source).removesuffix("py")
        caches = [folder, join(folder, "__pycache__")]
        if env.get("PYTHONPYCACHEPREFIX"):
            caches.append(env["PYTHONPYCACHEPREFIX"] + folder)
        return [
            join(self.filesystem.realpath(cache), name)
            for cache in caches
            for name in self.filesystem.listdir(cache)
            if name.startswith(stem) and name.endswith(".pyc")
        ]
