"""Open an OCI image layout on disk, which is named oci:PATH or oci:PATH:TAG."""

import json
from collections.abc import Iterator
from pathlib import Path

from vllm_images.errors import BadInput, Failure, NotFound
from vllm_images.oci.image import CHUNK, MAX_JSON_BYTES, Blob, Image, resolve, verified
from vllm_images.oci.reference import LAYOUT_PREFIX

TAG_ANNOTATION = "org.opencontainers.image.ref.name"


class Layout:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, digest: str) -> Path:
        return self.folder / "blobs" / digest.replace(":", "/")

    def chunks(self, blob: Blob, offset: int = 0) -> Iterator[bytes]:
        if not self.path(blob.digest).is_file():
            raise Failure(
                f"the layout {self.folder} lacks blob {blob.digest}; copy or export the image again"
            )
        with self.path(blob.digest).open("rb") as file:
            file.seek(offset)
            yield from iter(lambda: file.read(CHUNK), b"")

    def read(self, blob: Blob) -> bytes:
        return b"".join(verified(self.chunks(blob), blob))


def open_layout(
    base: str, relative_to: Path, platform: str | None, digest: str | None = None
) -> Image:
    folder, tag = relative_to / base.removeprefix(LAYOUT_PREFIX), ""
    if not folder.exists() and ":" in folder.name:
        name, _, tag = folder.name.partition(":")
        folder = folder.with_name(name)
    layout, index_path = Layout(folder), folder / "index.json"
    if not index_path.is_file():
        raise NotFound(f"no such image: {folder} is not a folder with an OCI layout")
    if digest:
        if not layout.path(digest).is_file():
            raise NotFound(f"no such image: {folder} does not hold {digest}")
        index = {"manifests": [Blob("", digest, layout.path(digest).stat().st_size).descriptor()]}
        return resolve(base, json.dumps(index).encode(), platform, layout.read, layout)
    try:
        with index_path.open("rb") as file:
            entries = json.loads(file.read(MAX_JSON_BYTES))["manifests"]
        tags = [each.get("annotations", {}).get(TAG_ANNOTATION, "") for each in entries]
        ambiguous = len({each["digest"] for each in entries}) > 1 and len(set(tags)) > 1
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadInput(f"{index_path} is not an OCI index") from None
    if (tag and tag not in tags) or (not tag and ambiguous):
        raise NotFound(
            f"{base} does not select one image; name one as oci:PATH:TAG, from {', '.join(tags)}"
        )
    chosen = [entry for entry, name in zip(entries, tags, strict=True) if not tag or name == tag]
    return resolve(base, json.dumps({"manifests": chosen}).encode(), platform, layout.read, layout)
