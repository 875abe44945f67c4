"""Find the copy of each package that will serve, without importing it."""

import hashlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from posixpath import dirname, join

from .. import PLUGIN_PREFIX
from . import startup
from .command import Start, trace
from .distributions import Plugins, versions_and_plugins
from .filesystem import Filesystem
from .interpreter import Environment, ImportPaths, import_paths, programs


class LocateError(Exception):
    """It cannot be known which files would serve."""


@dataclass(frozen=True)
class Site:
    """This is what the serving Python has of the packages asked about, as plain JSON values."""

    python: str
    command: str | None
    install_dir: str
    roots: dict[str, str | None]
    versions: dict[str, str]
    plugins: Plugins
    warnings: list[str]
    directories: list[str] = field(default_factory=list)  # sys.path, less the standard library
    command_hash: str | None = None
    unknown_code: list[str] = field(default_factory=list)  # files that run before any import
    doubts: list[str] = field(default_factory=list)  # why only running Python can tell the roots
    is_only_copy: bool = False  # whatever the doubts, a build could patch no other
    entry_scripts: list[str] = field(default_factory=list)  # that the base's ENTRYPOINT runs
    entry_variables: list[str] = field(default_factory=list)  # that it sets

    def serving(self, packages: Iterable[str]) -> list[str]:
        found = (name for name in sorted(packages) if self.roots[name])
        return [f"{name} serves from {self.roots[name]}" for name in found]


def survey(
    filesystem: Filesystem,
    env: Environment,
    packages: Collection[str],
    ask: Callable[[str, Environment], ImportPaths] | None = None,
) -> Site:
    """Find the packages. `ask` gets import paths from the interpreter itself, where one can run."""
    command, python, start = serving_python(filesystem, env)
    certain = start.python is not None or command is None
    paths = ask(python, start.env) if ask else import_paths(filesystem, start.env, python)
    versions, plugins = versions_and_plugins(filesystem, paths.directories)
    other_pythons = [*programs(filesystem, env, "python3"), "/usr/bin/python3"]
    elsewhere = [
        import_paths(filesystem, env, other)
        for other in dict.fromkeys(other_pythons)
        if other != python and filesystem.is_file(other)
    ]
    roots: dict[str, str | None] = {}
    warnings = [] if command else ["there is no `vllm` command on PATH"]
    if not certain:
        warnings.append(
            f"cannot read from {command} which Python it runs; assuming {python}, so confirm that"
        )
    for name in sorted({*packages, *plugins}):
        roots[name] = root = next(iter(copies_on(filesystem, paths, name)), None)
        copies = {
            copy for each in (paths, *elsewhere) for copy in copies_on(filesystem, each, name)
        }
        others = ", ".join(sorted(copies - {root}))
        if others and not certain:
            raise LocateError(
                f"cannot tell which Python {command} runs; {name} is also in {others}"
            )
        if others and not name.startswith(PLUGIN_PREFIX):
            warnings.append(
                f"the base has another copy of {name}, which the server does not import and "
                f"which is not patched: {others}"
            )
    existing = [site for site in paths.sites if filesystem.is_dir(site)]
    install_dir = filesystem.realpath((existing or paths.sites)[0])
    versions = {name: version for name, version in versions.items() if name in (*roots, "torch")}
    content = filesystem.read(command) if command else None
    command_hash = hashlib.sha256(content).hexdigest() if content else None
    code = {} if ask else startup.unknown_code(filesystem, paths)
    doubts = (
        [] if ask else startup.doubts(code, packages) + _unread(filesystem, python, paths, roots)
    )
    if command and ask is None and roots.get("vllm", "") is None:
        doubts.append(f"no folder on the import path of {command} holds vllm")
    found = (python, command, install_dir, roots, versions, plugins, warnings)
    return Site(*found, paths.directories, command_hash, sorted(code), doubts)


def serving_python(filesystem: Filesystem, env: Environment) -> tuple[str | None, str, Start]:
    """Return the `vllm` command, its Python or else the one on PATH, and how it starts."""
    command = next(iter(programs(filesystem, env, "vllm")), None)
    start = trace(filesystem, env, [command] if command else [])
    python = start.python or next(iter(programs(filesystem, env, "python3")), None)
    if python is None:
        raise LocateError(f"there is no python3 on PATH={env.get('PATH', '')}")
    return command, python, start


def _unread(
    filesystem: Filesystem, python: str, paths: ImportPaths, roots: dict[str, str | None]
) -> list[str]:
    """Name what sets the import path, or lies on it ahead of a package, in a form not read here."""
    homes = [filesystem.realpath(folder) for folder in paths.directories]
    last = max(
        (
            homes.index(dirname(root)) if dirname(root) in homes else len(homes)
            for root in roots.values()
            if root
        ),
        default=len(homes),
    )
    files = [f"{python}._pth", f"{filesystem.realpath(python)}._pth", *paths.directories[:last]]
    return [f"{path} decides what Python imports" for path in files if filesystem.is_file(path)]


def copies_on(filesystem: Filesystem, paths: ImportPaths, name: str) -> list[str]:
    """Return the copies in import order. A folder with no __init__.py counts only if none has."""
    folders = [join(directory, name) for directory in paths.directories]
    regular = [folder for folder in folders if filesystem.is_file(join(folder, "__init__.py"))]
    if name in paths.hooked:
        regular.append(paths.hooked[name])
    found = regular or [folder for folder in folders if filesystem.is_dir(folder)]
    return list(dict.fromkeys(map(filesystem.realpath, found)))
