"""Find what a change adds to a tree that cannot resolve there."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.patches.references import Needs
from vllm_images.check.patches.resolver import Resolver
from vllm_images.check.python.modules import absolute
from vllm_images.runtime.patching.tree import Tree


class PatchFinding(NamedTuple):
    path: str
    line: int
    name: str  # what is missing, in full; empty for a file that does not parse
    message: str
    package: str = ""  # that lacks the name; empty where the fault lies in the file alone

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.message}"


def new_findings(
    before: Tree, after: Tree, paths: Collection[str], reader: CachedReader | None = None
) -> list[PatchFinding]:
    """Return the faults that the changed files have after a change, and did not have before."""
    reader = reader or CachedReader()
    old, new = (
        {path: content for path in paths if (content := tree.read(path)) is not None}
        for tree in (before, after)
    )
    found = list(_findings(after, new, old, paths, reader))
    had = list(_findings(before, old, {}, paths, reader)) if found else []
    # A new file may be a deleted one under another name.
    moved = {each.name for each in had if each.path not in new}
    known = {(each.path, each.name) for each in had}
    known |= {(path, name) for path in new.keys() - old.keys() for name in moved}
    first = {(each.path, each.name): each for each in sorted(found, reverse=True)}
    return sorted(each for key, each in first.items() if key not in known)


def _findings(
    tree: Tree,
    files: dict[str, bytes],
    earlier: dict[str, bytes],
    changed: Collection[str],
    reader: CachedReader,
) -> Iterator[PatchFinding]:
    """Yield the files' faults. What `earlier` needed too is followed only into a changed module."""
    needs, earlier_needs = _needs(files, reader), _needs(earlier, reader)
    handled = {name for each in needs.values() for name in each["handled"]}
    resolver = Resolver(tree, reader.outliner, handled)
    modules = {
        path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in changed
    }
    for path, content in files.items():
        yield from (PatchFinding(path, *flaw) for flaw in reader.flaws(path, content))
    for path, needed in needs.items():
        references = earlier_needs[path]["references"] if path in earlier_needs else []
        usual = {each[1:3] for each in references}
        for reference in needed["references"]:
            line, (written, name), _, _ = reference
            module = absolute(path, written)
            if reference[1:3] in usual and modules.isdisjoint([module, f"{module}.{name}"]):
                continue  # following each one would cost a cold check dozens of requests
            if missing := resolver.missing(path, reference):
                whole = ".".join(filter(None, missing))
                yield PatchFinding(path, line, whole, str(missing), whole.partition(".")[0])


def _needs(files: dict[str, bytes], reader: CachedReader) -> dict[str, Needs]:
    return {path: reader.needs(content) for path, content in files.items() if path.endswith(".py")}
