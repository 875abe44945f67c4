"""Choose what a base's summary holds. A change here changes every lock's digest of one."""

from collections.abc import Iterable, Iterator
from posixpath import join

from vllm_images.oci.stack import Stack
from vllm_images.oci.summary import Children, encode
from vllm_images.oci.table import Merged
from vllm_images.runtime.locating.survey import Site
from vllm_images.runtime.patching.record import DESCRIPTION_PATH, RECORD_PATH

SOURCE_SUFFIXES = (".py", ".jinja")


def summarise(stack: Stack, site: Site, files: Iterable[str]) -> Iterator[bytes]:
    """Yield a summary of every directory, the packages' source and metadata, and these files."""
    stack.load(range(len(stack.listings)))
    wanted = {RECORD_PATH, DESCRIPTION_PATH, *files}
    for root in filter(None, site.roots.values()):
        paths = (join(at, name) for at, children in _folders(stack, root) for name in children)
        wanted.update(path for path in paths if path.endswith(SOURCE_SUFFIXES))
    for folder in site.directories:
        for name in (each for each in stack.listdir(folder) if each.endswith("-info")):
            wanted.add(join(folder, name, "entry_points.txt"))
            wanted.update([join(folder, name, "METADATA")] if name.startswith("vllm") else [])
    stack.prefetch(wanted)
    return encode(_folders(stack, "/"), _contents(stack, sorted(wanted)))


def _folders(stack: Stack, top: str) -> Iterator[tuple[str, Children]]:
    pending = [(top, node)] if (node := stack.node(top)) else []
    while pending:
        folder, node = pending.pop()
        yield folder, (children := stack.children(folder, node))
        pending += [(join(folder, k), v) for k, v in children.items() if v.entry.kind == "dir"]


def _contents(stack: Stack, paths: Iterable[str]) -> Iterator[tuple[Merged, bytes]]:
    for path in paths:
        if (content := stack.read(path)) is not None and (node := stack.node(stack.realpath(path))):
            yield node, content
