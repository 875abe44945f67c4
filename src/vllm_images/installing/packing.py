"""Write what the wheels change as a layer."""

from collections.abc import Iterator
from posixpath import basename, dirname, join

from vllm_images.installing.layered import Layered, NewFile
from vllm_images.oci.append import MTIME, Layer, Member, write_layer
from vllm_images.oci.image import CHUNK
from vllm_images.oci.table import WHITEOUT_PREFIX, Entry

_LEVEL = 3  # about three times as fast as the usual 6, and a tenth larger


def pack(stack: Layered) -> Layer:
    members: dict[str, Member] = {}
    for path, entry in _entries(stack).items():
        new = stack.files.get(path)
        members[path] = (entry, new.size, _chunks(new)) if new else (entry, 0, ())
    return write_layer(members, _LEVEL)


def _chunks(new: NewFile) -> Iterator[bytes]:
    with new.open() as file:
        while chunk := file.read(CHUNK):
            yield chunk


def _entries(stack: Layered) -> dict[str, Entry]:
    entries = {}
    for path, entry in stack.changes.items():
        folder = dirname(path)
        if not ((parent := stack.node(folder)) and parent.entry.kind == "dir"):
            continue  # it has gone with its folder
        if entry:
            entries[path] = entry
        else:
            whiteout = join(folder, WHITEOUT_PREFIX + basename(path))
            entries[whiteout] = Entry("file", 0o644, mtime=MTIME)
        # Each parent is repeated as the base has it, or an engine would make it root's and 0755.
        while folder != "/" and folder not in entries and (parent := stack.node(folder)):
            entries[folder], folder = parent.entry, dirname(folder)
    return entries
