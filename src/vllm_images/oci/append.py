"""Add one small layer to an image. The same input gives the same bytes."""

import gzip
import io
import json
import tarfile
from collections.abc import Mapping
from posixpath import basename, dirname, join
from typing import Any, NamedTuple

from vllm_images.errors import Failure
from vllm_images.oci.image import (
    LAYER,
    Blob,
    Image,
    Spooled,
    canonical_json,
    digest_of,
    make_manifest,
)
from vllm_images.oci.stack import Stack
from vllm_images.oci.table import WHITEOUT_PREFIX, Entry

MTIME = 1  # some tools read 0 as "unset"


class Packed(NamedTuple):
    blob: Blob
    diff_id: str
    content: bytes | Spooled


def make_layer(stack: Stack, writes: Mapping[str, bytes | None], modes: Mapping[str, int]) -> bytes:
    """Return a plain tar. A path with a stated mode is root's, and any other keeps its owner."""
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
    return _tar(members)


def append(base: Image, layer: bytes, settings: Mapping[str, Any], comment: str) -> Image:
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(layer)
    blob = Blob.of(f"{LAYER}+gzip", packed.getvalue())
    return append_packed(base, Packed(blob, digest_of(layer), packed.getvalue()), settings, comment)


def append_packed(base: Image, layer: Packed, settings: Mapping[str, Any], comment: str) -> Image:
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


def _as_oci(layer: Blob) -> Blob:
    suffix = next((f"+{kind}" for kind in ("gzip", "zstd") if layer.media_type.endswith(kind)), "")
    return layer._replace(media_type=LAYER + suffix)


def _tar(members: Mapping[str, tuple[Entry, bytes]]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for path, (entry, content) in sorted(members.items()):
            tar.addfile(tar_header(path, entry, len(content)), io.BytesIO(content))
    return buffer.getvalue()


def tar_header(path: str, entry: Entry, size: int) -> tarfile.TarInfo:
    info = tarfile.TarInfo(path.lstrip("/"))
    info.type = tarfile.DIRTYPE if entry.kind == "dir" else tarfile.REGTYPE
    info.mode, info.mtime = entry.mode, entry.mtime
    info.uid, info.gid = entry.uid, entry.gid
    info.pax_headers = json.loads(entry.xattrs or "{}")
    info.size = size
    return info
