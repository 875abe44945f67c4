"""Put an image in a registry. A tag is written only once every blob is there."""

from collections.abc import Iterator

from vllm_images.net.threads import in_parallel
from vllm_images.oci.image import Blob, Image
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.progress import SILENT, Reporter

_PARALLEL_UPLOADS = 4


def push(image: Image, destination: Reference, reporter: Reporter = SILENT) -> None:
    repository = Repository(destination, reporter, push=True)
    origin = image.store.reference if isinstance(image.store, Repository) else None
    near = origin if origin and origin.registry == destination.registry else None

    def send(blob: Blob) -> None:
        def chunks(offset: int) -> Iterator[bytes]:
            return image.chunks(blob, reporter, "copying", offset)

        is_new = blob.digest in image.added or blob == image.config_blob
        if not repository.has_blob(blob):
            repository.put_blob(blob, chunks, None if is_new else near)

    # The largest goes first: it takes longest, and is the one that a registry's limits may stop.
    blobs = sorted(dict.fromkeys([*image.layers, image.config_blob]), key=lambda blob: -blob.size)
    in_parallel(send, blobs, _PARALLEL_UPLOADS)
    repository.put_manifest(image.manifest_bytes, destination.version)
