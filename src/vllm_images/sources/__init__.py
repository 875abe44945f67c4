"""Open a directory, a wheel, a release or an image as a tree of packages. Nothing is run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from vllm_images.errors import Failure
from vllm_images.runtime.locating.distributions import Plugins
from vllm_images.runtime.patching.installed import Installed
from vllm_images.runtime.patching.model import Addition, Record
from vllm_images.runtime.patching.tree import Tree, package_of
from vllm_images.sources import browsing
from vllm_images.sources.inputs import Place


@dataclass(frozen=True)
class ImageFacts:
    """Only an image can tell these. The defaults are for any other source."""

    record: Record | None = None  # if it is already patched
    env: dict[str, str] = field(default_factory=dict)
    doubt: str = ""  # why these may not be the files that serve
    is_only_copy: bool = False  # so a failure stands in spite of the doubt
    volume_over: Callable[[str], str | None] = lambda path: None
    place_of: Callable[[str], str | None] = lambda path: None  # a tree's file, in the image
    locate: Callable[[str], Place | None] = lambda pattern: None  # any path or glob
    # Says why each of a recipe's files may not go into this image.
    misplaced: Callable[[Mapping[str, Addition]], dict[str, str]] = lambda additions: {}
    has_module: Callable[[str], bool] | None = None  # asked of any top-level name
    # Gives the packages whose names match a pattern. Their files may cost a layer's read.
    packages: Callable[[str], Installed] | None = None
    roots: Sequence[str] = ()  # the folders of the packages that serve


@dataclass(frozen=True)
class Source:
    label: str
    tree: Tree
    plugins: Plugins = field(default_factory=dict)
    is_release: bool = False
    notes: Sequence[str] = field(default_factory=list)
    address: str = ""  # what opens it again from any folder, and after its tag has moved
    has_install: bool = False  # the wheels of the recipe's `install` are in the tree
    install_failure: Failure | None = None  # why they are not
    image: ImageFacts = field(default_factory=ImageFacts)

    def with_companions(self, companions: Sequence[Source]) -> Source:
        if not companions:
            return self
        tree = Combined([*(each.tree for each in companions), self.tree])
        plugins = {k: v for each in (self, *companions) for k, v in each.plugins.items()}
        return replace(self, tree=tree, plugins=plugins)


class Combined(browsing.Browsable):
    """Each package comes from the first tree that has it. The last tree answers for the rest."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = trees

    def read(self, path: str) -> bytes | None:
        return self._holder(package_of(path)).read(path)

    def has_package(self, name: str) -> bool | None:
        return self._holder(name).has_package(name)

    def version(self, distribution: str) -> str | None:
        return self._holder(distribution).version(distribution)

    def names_in(self, folder: str) -> set[str] | None:
        return browsing.names_in(self._holder(package_of(folder)), folder)

    def prefetch(self, paths: Collection[str]) -> None:
        for tree in self.trees:
            browsing.prefetch(tree, [p for p in paths if self._holder(package_of(p)) is tree])

    def _holder(self, name: str) -> Tree:
        return next((tree for tree in self.trees if tree.has_package(name)), self.trees[-1])
