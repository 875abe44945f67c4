"""Write an archive that is both an OCI layout and input for `docker load`, and read Docker's."""

import hashlib
import json
import os
import tarfile
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vllm_images import atomic
from vllm_images.oci.image import CHUNK, INDEX, LAYER, Blob, Image, canonical_json, make_manifest
from vllm_images.oci.layout import TAG_ANNOTATION
from vllm_images.oci.reference import Reference
from vllm_images.progress import SILENT, Reporter

_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}


def archive_chunks(
    image: Image, tags: Sequence[str], reporter: Reporter = SILENT, left_out: int = 0
) -> Iterator[bytes]:
    def path(blob: Blob) -> str:
        return "blobs/" + blob.digest.replace(":", "/")

    manifest = Blob.of(image.media_type, image.manifest_bytes)
    entry = manifest.descriptor()
    if tags:  # OCI tools take an archive with one entry and no questions, so the last tag only
        named = Reference.parse(tags[-1])
        entry["annotations"] = {TAG_ANNOTATION: named.tag, "io.containerd.image.name": str(named)}
    for_docker = {
        "Config": path(image.config_blob),
        "RepoTags": list(tags),
        "Layers": [path(layer) for layer in image.layers],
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
        path(manifest): image.manifest_bytes,
    }.items():
        yield from _member(name, len(content), [content])
    for blob in dict.fromkeys([image.config_blob, *image.layers[left_out:]]):
        yield from _member(path(blob), blob.size, image.chunks(blob, reporter, "copying"))
    yield bytes(2 * tarfile.BLOCKSIZE)


def write_archive(
    path: Path, image: Image, tags: Sequence[str], reporter: Reporter = SILENT
) -> None:
    with atomic.replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(archive_chunks(image, tags, reporter))


class SavedArchive:
    """This holds the output of `docker save`, which is no OCI layout on an older engine."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the image)
        weakref.finalize(self, file.close)
        try:
            file.writelines(chunks)
            file.seek(0)
        except OSError as error:
            error.filename = error.filename or tempfile.gettempdir()  # for a full disk
            raise
        self.tar = tarfile.open(fileobj=file)  # noqa: SIM115
        self.descriptor = file.fileno()
        self.members: dict[str, tarfile.TarInfo] = {}

    def image(self) -> Image:
        (listed,) = json.loads(b"".join(self._read(self._find("manifest.json"))))
        config = b"".join(self._read(self._find(listed["Config"])))
        layers = []
        for member in map(self._find, listed["Layers"]):
            digest = hashlib.sha256()
            for chunk in self._read(member):
                digest.update(chunk)
            suffix = _COMPRESSIONS.get(next(self._read(member), b"")[:2], "")
            layers.append(Blob(LAYER + suffix, f"sha256:{digest.hexdigest()}", member.size))
            self.members[layers[-1].digest] = member
        return Image(make_manifest(config, layers), config, self)

    def chunks(self, blob: Blob, offset: int = 0) -> Iterator[bytes]:
        return self._read(self.members[blob.digest], offset)

    def _find(self, name: str) -> tarfile.TarInfo:
        member = self.tar.getmember(name)
        return self.tar.getmember(member.linkname.removeprefix("../")) if member.issym() else member

    def _read(self, member: tarfile.TarInfo, offset: int = 0) -> Iterator[bytes]:
        for start in range(offset, member.size, CHUNK):  # pread, as threads share the file
            yield os.pread(
                self.descriptor, min(CHUNK, member.size - start), member.offset_data + start
            )


def _member(name: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size = size
    yield header.tobuf(tarfile.PAX_FORMAT)
    yield from chunks
    if size % tarfile.BLOCKSIZE:
        yield bytes(-size % tarfile.BLOCKSIZE)
