"""List a tree's folders and read it in bulk, which the patch engine has no need to do."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator

from vllm_images.oci.stack import Stack
from vllm_images.runtime.patching.installed import Installed
from vllm_images.runtime.patching.tree import Overlay, Tree


class Browsable(ABC):
    """This tree lists its own folders."""

    @abstractmethod
    def names_in(self, folder: str) -> set[str] | None: ...

    def prefetch(self, paths: Collection[str]) -> None:  # noqa: B027
        """Fetch these at one go, where reading each alone is slow."""


def names_in(tree: Tree, folder: str) -> set[str] | None:
    """Return the names in a folder such as vllm/config, or None if the tree cannot list them."""
    if isinstance(tree, Installed):
        place = tree.place(folder)
        return set(tree.filesystem.listdir(place) if place else ())
    if isinstance(tree, Browsable):
        return tree.names_in(folder)
    if not isinstance(tree, Overlay):
        return None
    names, prefix = names_in(tree.base, folder), f"{folder}/"
    if names is None:
        return None
    inside = {k.removeprefix(prefix): v for k, v in tree.changes.items() if k.startswith(prefix)}
    added = {path.partition("/")[0] for path, content in inside.items() if content is not None}
    return (names - inside.keys()) | added


def read_all(tree: Tree, paths: Collection[str]) -> dict[str, bytes]:
    """Return those of the files that exist. A release or an image gives them all at one go."""
    prefetch(tree, paths)
    return {path: content for path in paths if (content := tree.read(path)) is not None}


def prefetch(tree: Tree, paths: Collection[str]) -> None:
    if isinstance(tree, Overlay):
        prefetch(tree.base, paths)
    elif isinstance(tree, Installed) and isinstance(tree.filesystem, Stack):
        tree.filesystem.prefetch(filter(None, map(tree.place, paths)))
    elif isinstance(tree, Browsable):
        tree.prefetch(paths)


def python_files(tree: Tree, folder: str) -> Iterator[str]:
    """Yield the path of each module that can be imported from a folder, or from one inside it."""
    for name in sorted(names_in(tree, folder) or ()):
        if name.endswith(".py"):
            yield f"{folder}/{name}"
        elif name.isidentifier() and name != "__pycache__":
            yield from python_files(tree, f"{folder}/{name}")


def all_files(tree: Tree, folder: str) -> Iterator[str]:
    """Yield the path of everything under a folder that has nothing under it, less bytecode."""
    for name in sorted((names_in(tree, folder) or set()) - {"__pycache__"}):
        yield from list(all_files(tree, f"{folder}/{name}")) or [f"{folder}/{name}"]
