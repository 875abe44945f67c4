"""Write small images as OCI layouts, with no engine."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from isal import igzip

from vllm_images.oci.image import LAYER, MANIFEST, Blob, canonical_json, make_manifest


class Item(NamedTuple):
    """What is at a path: content, a file of this machine, a link, or else a directory."""

    content: bytes | Path | None = None
    mode: int = 0o644
    link: str = ""
    owner: int = 0


class Layer(NamedTuple):
    path: Path
    blob: Blob
    diff_id: str


Files = Mapping[str, Item | str]
DIRECTORY = Item(mode=0o755)


def program(text: str) -> Item:
    return Item(text.encode(), 0o755)


def tree(folder: Path, at: str, skip: Iterable[str] = ("__pycache__",)) -> dict[str, Item]:
    files, skipped = {}, set(skip)
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in skipped]
        for path in (Path(parent, name) for name in names):
            if path.is_file():
                mode = 0o755 if os.access(path, os.X_OK) else 0o644
                files[f"{at}/{path.relative_to(folder)}"] = Item(path.resolve(), mode)
    return files


def write_layer(folder: Path, files: Files, compress: bool = True) -> Layer:
    items = {
        path: Item(each.encode()) if isinstance(each, str) else each for path, each in files.items()
    }
    parents = {
        str(parent): DIRECTORY for path in items for parent in PurePosixPath(path).parents[:-1]
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"layer-{os.urandom(6).hex()}"
    opener: Any = igzip.IGzipFile
    with path.open("wb") as file:
        sink = _Hashing(opener("", "wb", 1, file, 0) if compress else file)
        with tarfile.open(fileobj=sink, mode="w", copybufsize=1 << 20) as tar:  # type: ignore[call-overload]
            for name, item in sorted((parents | items).items()):
                _add(tar, name, item)
        sink.file.close()
    return describe(path, f"sha256:{sink.digest.hexdigest()}", LAYER + "+gzip" * compress)


def describe(path: Path, diff_id: str, media_type: str) -> Layer:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Layer(path, Blob(media_type, f"sha256:{digest}", path.stat().st_size), diff_id)


def write_layout(
    folder: Path, layers: Sequence[Layer], settings: Mapping[str, Any], architecture: str
) -> str:
    """Returns the image's name, oci:PATH."""
    rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
    config = canonical_json(
        {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs}
    )
    manifest = make_manifest(config, [layer.blob for layer in layers])
    blobs = folder / "blobs/sha256"
    blobs.mkdir(parents=True, exist_ok=True)
    for content in (config, manifest):
        (blobs / hashlib.sha256(content).hexdigest()).write_bytes(content)
    for layer in layers:
        if not (blobs / layer.blob.digest[7:]).exists():
            os.link(layer.path, blobs / layer.blob.digest[7:])
    index = {"schemaVersion": 2, "manifests": [Blob.of(MANIFEST, manifest).descriptor()]}
    (folder / "index.json").write_bytes(canonical_json(index))
    (folder / "oci-layout").write_bytes(canonical_json({"imageLayoutVersion": "1.0.0"}))
    return f"oci:{folder}"


class _Hashing:
    def __init__(self, file: Any) -> None:
        self.file = file
        self.digest = hashlib.sha256()
        self.size = 0

    def write(self, content: bytes) -> None:
        self.digest.update(content)
        self.size += self.file.write(content)

    def tell(self) -> int:
        return self.size


def _add(tar: tarfile.TarFile, name: str, item: Item) -> None:
    info = tarfile.TarInfo(name.lstrip("/"))
    info.mode, info.uid, info.gid, info.linkname = item.mode, item.owner, item.owner, item.link
    if item.content is None:
        info.type = tarfile.SYMTYPE if item.link else tarfile.DIRTYPE
        tar.addfile(info)
        return
    content = item.content
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        info.size = file.seek(0, os.SEEK_END)
        file.seek(0)
        tar.addfile(info, file)
