"""Write layers, and add them to an image. The same input gives the same bytes."""

import gzip
import hashlib
import json
import os
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from posixpath import basename, dirname, join
from typing import Any, NamedTuple

from vllm_images.errors import Failure
from vllm_images.oci.image import (
    CHUNK,
    LAYER,
    Blob,
    Image,
    Spooled,
    canonical_json,
    make_manifest,
)
from vllm_images.oci.stack import Stack
from vllm_images.oci.table import WHITEOUT_PREFIX, Entry

MTIME = 1  # some tools read 0 as "unset"


Member = tuple[Entry, int, Iterable[bytes]]  # with its size and its content


class Layer(NamedTuple):
    blob: Blob
    diff_id: str
    content: Spooled


class _Spool:
    """This file has no name, so it goes with the process however that ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def chunks(self, offset: int = 0) -> Iterator[bytes]:
        while chunk := os.pread(self.file.fileno(), CHUNK, offset):
            offset += len(chunk)
            yield chunk


def make_layer(stack: Stack, writes: Mapping[str, bytes | None], modes: Mapping[str, int]) -> Layer:
    """Return a small layer. A path with a stated mode is root's, and any other keeps its owner."""
    members: dict[str, tuple[Entry, bytes]] = {}

    def folder_entry(folder: str) -> Entry:
        # Each parent is repeated as the base has it, or an engine would make it root's and 0755.
        if folder == "/":
            return Entry("dir")
        if folder not in members:
            above, node = folder_entry(dirname(folder)), stack.node(folder)
            if node and node.entry.kind != "dir":
                raise Failure(f"{folder} in the base is not a directory")
            owner = Entry("dir") if any(path.startswith(f"{folder}/") for path in modes) else above
            made = Entry("dir", 0o755, owner.uid, owner.gid, MTIME)
            members[folder] = (node.entry if node else made, b"")
        return members[folder][0]

    for path, content in writes.items():
        parent = folder_entry(dirname(path))
        if content is None:
            name = join(dirname(path), WHITEOUT_PREFIX + basename(path))
            members[name] = (Entry("file", 0o644, mtime=MTIME), b"")
        elif path in modes:
            members[path] = (Entry("file", modes[path], mtime=MTIME), content)
        else:
            node = stack.node(path)
            like = node.entry if node else parent._replace(mode=0o644)
            members[path] = (Entry("file", like.mode, like.uid, like.gid, MTIME), content)
    files = {path: (entry, len(content), [content]) for path, (entry, content) in members.items()}
    return write_layer(files, level=6, block=tarfile.RECORDSIZE)


def write_layer(members: Mapping[str, Member], level: int, block: int = tarfile.BLOCKSIZE) -> Layer:
    """Pack through a temporary file. The tar is padded to a whole `block`."""
    spool, plain = _Spool(), hashlib.sha256()
    with gzip.GzipFile("", "wb", level, spool.file, mtime=0) as packed:
        for chunk in _tar(members):
            plain.update(chunk)
            packed.write(chunk)
        plain.update(padding := bytes(-packed.tell() % block))
        packed.write(padding)
    size = spool.file.tell()
    spool.file.seek(0)
    digest = hashlib.file_digest(spool.file, "sha256").hexdigest()
    blob = Blob(f"{LAYER}+gzip", f"sha256:{digest}", size)
    return Layer(blob, f"sha256:{plain.hexdigest()}", spool)


def append(base: Image, layer: Layer, settings: Mapping[str, Any], comment: str) -> Image:
    config = {key: value for key, value in base.config.items() if not key.startswith("container")}
    diff_ids = config["rootfs"]["diff_ids"]
    step = {"created_by": comment} | ({"created": config["created"]} if "created" in config else {})
    config["history"] = [*(config.get("history") or [{}] * len(diff_ids)), step]
    config["rootfs"] = {"type": "layers", "diff_ids": [*diff_ids, layer.diff_id]}
    config["config"] = dict(settings)
    config_bytes = canonical_json(config)
    manifest = make_manifest(config_bytes, [*map(_as_oci, base.layers), layer.blob])
    return Image(
        manifest, config_bytes, base.store, {**base.added, layer.blob.digest: layer.content}
    )


def _tar(members: Mapping[str, Member]) -> Iterator[bytes]:
    for path in sorted(members):
        entry, size, chunks = members[path]
        info = tarfile.TarInfo(path.lstrip("/"))
        info.type = tarfile.DIRTYPE if entry.kind == "dir" else tarfile.REGTYPE
        info.mode, info.mtime, info.size = entry.mode, entry.mtime, size
        info.uid, info.gid = entry.uid, entry.gid
        info.pax_headers = json.loads(entry.xattrs or "{}")
        yield info.tobuf(tarfile.PAX_FORMAT)
        yield from chunks
        yield bytes(-size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _as_oci(layer: Blob) -> Blob:
    suffix = next((f"+{kind}" for kind in ("gzip", "zstd") if layer.media_type.endswith(kind)), "")
    return layer._replace(media_type=LAYER + suffix)
