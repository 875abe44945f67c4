"""Write what the wheels change as a layer, through a temporary file. Equal input, equal bytes."""

import gzip
import hashlib
import os
import tarfile
import tempfile
from collections.abc import Iterator
from posixpath import basename, dirname, join

from vllm_images.installing.layered import Layered
from vllm_images.oci.append import MTIME, Packed, tar_header
from vllm_images.oci.image import CHUNK, LAYER, Blob
from vllm_images.oci.table import WHITEOUT_PREFIX, Entry

_LEVEL = 3  # about three times as fast as the usual 6, and a tenth larger


class _Spool:
    """This file has no name, so it goes with the process however that ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def chunks(self, offset: int = 0) -> Iterator[bytes]:
        while chunk := os.pread(self.file.fileno(), CHUNK, offset):
            offset += len(chunk)
            yield chunk


def pack(stack: Layered) -> Packed:
    spool, plain = _Spool(), hashlib.sha256()
    with gzip.GzipFile("", "wb", _LEVEL, spool.file, mtime=0) as packed:
        for chunk in _tar(stack):
            plain.update(chunk)
            packed.write(chunk)
    size = spool.file.tell()
    spool.file.seek(0)
    digest = hashlib.file_digest(spool.file, "sha256").hexdigest()
    blob = Blob(f"{LAYER}+gzip", f"sha256:{digest}", size)
    return Packed(blob, f"sha256:{plain.hexdigest()}", spool)


def _tar(stack: Layered) -> Iterator[bytes]:
    for path, entry in sorted(_entries(stack).items()):
        new = stack.files.get(path)
        yield tar_header(path, entry, new.size if new else 0).tobuf(tarfile.PAX_FORMAT)
        if new:
            with new.open() as file:
                while chunk := file.read(CHUNK):
                    yield chunk
            yield bytes(-new.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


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
