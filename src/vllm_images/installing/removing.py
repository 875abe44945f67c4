"""Remove an installed distribution, and the bytecode that would outlive its source."""

from collections.abc import Iterable, Iterator, Mapping
from posixpath import basename, dirname, join

from vllm_images.installing import NeedsDocker
from vllm_images.installing.inventory import files_of
from vllm_images.installing.layered import Layered
from vllm_images.runtime.locating.distributions import Distribution


def uninstall(stack: Layered, distribution: Distribution, env: Mapping[str, str]) -> None:
    if not (paths := files_of(distribution, stack)):
        raise NeedsDocker(f"{distribution.info} has no RECORD to show which files are its own")
    site = dirname(distribution.info)
    paths |= set(_files_in(stack, distribution.info))
    files = [path for path in paths if (node := stack.node(path)) and node.entry.kind != "dir"]
    files += stale_bytecode(stack, files, env)
    for path in files:
        stack.remove(path)
    # pip leaves the folders outside the site, such as bin, even if they are empty.
    folders = {each for path in files for each in _above(path) if each.startswith(f"{site}/")}
    for folder in sorted(folders, reverse=True):  # so each comes before its parent
        cache = join(folder, "__pycache__")
        if stack.listdir(folder) == ["__pycache__"] and stack.realpath(cache) == cache:
            for path in [*_files_in(stack, cache), cache]:
                stack.remove(path)
        if not stack.listdir(folder):  # or Python would import it as an empty package
            stack.remove(folder)


def stale_bytecode(stack: Layered, paths: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """Return what was compiled from those of the paths that are Python source."""
    stems: dict[str, set[str]] = {}
    for path in paths:
        if path.endswith(".py"):
            stems.setdefault(dirname(path), set()).add(basename(path).removesuffix(".py"))
    found = []
    for folder, names in stems.items():
        caches = [folder, join(folder, "__pycache__")]
        caches += [prefix + folder] if (prefix := env.get("PYTHONPYCACHEPREFIX")) else []
        for cache in map(stack.realpath, caches):
            compiled = (name for name in stack.listdir(cache) if name.endswith(".pyc"))
            found += [join(cache, name) for name in compiled if name.partition(".")[0] in names]
    return found


def _files_in(stack: Layered, folder: str) -> Iterator[str]:
    for path in (join(folder, name) for name in stack.listdir(folder)):
        node = stack.node(path)
        yield from _files_in(stack, path) if node and node.entry.kind == "dir" else [path]


def _above(path: str) -> Iterator[str]:
    while (path := dirname(path)) != "/":
        yield path
