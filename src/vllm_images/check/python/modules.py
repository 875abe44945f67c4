"""Find a module in a tree by its name, and outline it once."""

from vllm_images.check.python.outline import Outline
from vllm_images.check.python.outliner import Outliner
from vllm_images.runtime.patching.tree import Tree


class Modules:
    def __init__(self, tree: Tree, outliner: Outliner) -> None:
        self.tree = tree
        self.outliner = outliner
        self._sources: dict[str, tuple[str, bytes | None]] = {}
        self._outlines: dict[str, Outline | None] = {}

    def source(self, module: str) -> tuple[str, bytes | None]:
        """Return the module's path and content. As in Python, a package comes before a file."""
        if module not in self._sources:
            stem = module.replace(".", "/")
            path, content = f"{stem}/__init__.py", self.tree.read(f"{stem}/__init__.py")
            if content is None and stem:
                path, content = f"{stem}.py", self.tree.read(f"{stem}.py")
            self._sources[module] = path, content
        return self._sources[module]

    def parsed(self, module: str) -> Outline | None:
        """Return None for a module that this Python cannot parse. A missing one is empty."""
        if module not in self._outlines:
            self._outlines[module] = self.outliner(self.source(module)[1] or b"")
        return self._outlines[module]


def absolute(path: str, module: str) -> str:
    """Return the module that an import, with its leading dots, means in the file at this path."""
    rest = module.lstrip(".")
    dots = len(module) - len(rest)
    return ".".join(filter(None, [*path.split("/")[:-dots], rest])) if dots else module
