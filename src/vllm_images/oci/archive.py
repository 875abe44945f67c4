"""Write an archive that is both an OCI layout and input for `docker load`, and read one."""

import hashlib
import json
import os
import posixpath
import tarfile
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from vllm_images import atomic
from vllm_images.errors import BadInput, NotFound, shown
from vllm_images.oci.image import (
    CHUNK,
    INDEX,
    LAYER,
    MAX_JSON_BYTES,
    Blob,
    Image,
    canonical_json,
    make_manifest,
    resolve,
    verified,
)
from vllm_images.oci.layout import TAG_ANNOTATION
from vllm_images.oci.reference import Reference
from vllm_images.progress import SILENT, Reporter

_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}


def archive_chunks(
    image: Image, tags: Sequence[str], reporter: Reporter = SILENT, left_out: int = 0
) -> Iterator[bytes]:
    manifest = Blob.of(image.media_type, image.manifest_bytes)
    entry = manifest.descriptor()
    if tags:  # OCI tools take an archive with one entry and no questions, so the last tag only
        named = Reference.parse(tags[-1])
        entry["annotations"] = {TAG_ANNOTATION: named.tag, "io.containerd.image.name": str(named)}
    for_docker = {
        "Config": _path(image.config_blob),
        "RepoTags": list(tags),
        "Layers": [_path(layer) for layer in image.layers],
    }
    for name in ("blobs", "blobs/sha256"):  # Apptainer makes no folder that is not listed
        folder = tarfile.TarInfo(name)
        folder.type, folder.mode = tarfile.DIRTYPE, 0o755
        yield folder.tobuf(tarfile.PAX_FORMAT)
    for name, content in {
        "oci-layout": canonical_json({"imageLayoutVersion": "1.0.0"}),
        "index.json": canonical_json(
            {"schemaVersion": 2, "mediaType": INDEX, "manifests": [entry]}
        ),
        "manifest.json": canonical_json([for_docker]),
        _path(manifest): image.manifest_bytes,
    }.items():
        yield from _member(name, len(content), [content])
    for blob in dict.fromkeys([image.config_blob, *image.layers[left_out:]]):
        yield from _member(_path(blob), blob.size, image.chunks(blob, reporter, "copying"))
    yield bytes(2 * tarfile.BLOCKSIZE)


def write_archive(
    path: Path, image: Image, tags: Sequence[str], reporter: Reporter = SILENT
) -> None:
    with atomic.replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(archive_chunks(image, tags, reporter))


def saved_image(chunks: Iterable[bytes]) -> Image:
    """Return the image in the output of `docker save`."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the image)
    try:
        file.writelines(chunks)
        file.seek(0)
    except OSError as error:
        error.filename = error.filename or tempfile.gettempdir()  # for a full disk
        raise
    return Archive(file).docker_image()


def open_archive(path: Path, platform: str | None, digest: str | None = None) -> Image:
    """Open one of our archives, or the output of `docker save` for one image."""
    if not path.is_file():
        raise NotFound(f"no such image: there is no archive {shown(path)}")
    if digest not in (None, (image := _opened(path, platform)).digest):
        raise NotFound(f"no such image: {shown(path)} does not hold {digest}")
    return image


def _opened(path: Path, platform: str | None) -> Image:
    try:
        archive = Archive(path.open("rb"))
        if "index.json" not in archive.members:
            return archive.docker_image()
        index = archive.read("index.json")
        if len({each["digest"] for each in json.loads(index)["manifests"]}) > 1:
            raise BadInput(f"{shown(path)} holds several images; save one of them alone")
        image = resolve(shown(path), index, platform, archive.document, archive)
        if not all(_path(layer) in archive.members for layer in image.layers):
            raise tarfile.ReadError("a layer is missing")
    except (tarfile.TarError, ValueError, LookupError, TypeError) as error:
        raise BadInput(
            f"{shown(path)} is not a complete archive of one image ({error}). If it was cut "
            "short, copy it again; if it is compressed, unpack it first"
        ) from None
    return image


class Archive:
    """This reads an image's blobs in place, from a tar file that it keeps open."""

    def __init__(self, file: IO[bytes]) -> None:
        weakref.finalize(self, file.close)
        self._descriptor = file.fileno()
        with tarfile.open(fileobj=file, mode="r:") as tar:
            self.members = {posixpath.normpath(each.name): each for each in tar}

    def docker_image(self) -> Image:
        """An older engine writes no OCI layout, and does not name a layer by its digest."""
        (listed,) = json.loads(self.read("manifest.json"))
        config, layers = self.read(listed["Config"]), []
        for member in map(self._find, listed["Layers"]):
            digest = hashlib.sha256()
            for chunk in self._read(member):
                digest.update(chunk)
            suffix = _COMPRESSIONS.get(next(self._read(member), b"")[:2], "")
            layers.append(Blob(LAYER + suffix, f"sha256:{digest.hexdigest()}", member.size))
            self.members[_path(layers[-1])] = member
        return Image(make_manifest(config, layers), config, self)

    def chunks(self, blob: Blob, offset: int = 0) -> Iterator[bytes]:
        return self._read(self._find(_path(blob)), offset)

    def document(self, blob: Blob) -> bytes:
        return b"".join(verified(self.chunks(blob), blob))

    def read(self, name: str) -> bytes:
        member = self._find(name)
        return os.pread(self._descriptor, min(member.size, MAX_JSON_BYTES), member.offset_data)

    def _find(self, name: str) -> tarfile.TarInfo:
        member = self.members[name]
        return self.members[member.linkname.removeprefix("../")] if member.issym() else member

    def _read(self, member: tarfile.TarInfo, offset: int = 0) -> Iterator[bytes]:
        for start in range(offset, member.size, CHUNK):  # pread, as threads share the file
            size = min(CHUNK, member.size - start)
            yield os.pread(self._descriptor, size, member.offset_data + start)


def _path(blob: Blob) -> str:
    return "blobs/" + blob.digest.replace(":", "/")


def _member(name: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size = size
    yield header.tobuf(tarfile.PAX_FORMAT)
    yield from chunks
    if size % tarfile.BLOCKSIZE:
        yield bytes(-size % tarfile.BLOCKSIZE)
