"""Upload a base's layers while they are being read, so that none is downloaded twice."""

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress

from vllm_images.errors import Failure
from vllm_images.oci.image import Blob, Store
from vllm_images.oci.registry import Repository

_CHUNKS_AHEAD = 4
_LOOK_EVERY_S = 0.1


class Relay:
    """A failed upload is not said here, as the push that follows tries it again."""

    def __init__(self, source: Store, destination: Repository) -> None:
        self.source = source
        self.destination = destination
        self.has_failed = False  # after which no other layer waits for the destination in turn

    def chunks(self, blob: Blob, offset: int = 0) -> Iterator[bytes]:
        if offset or not self._is_wanted(blob):
            yield from self.source.chunks(blob, offset)
            return
        upload = _Upload(self, blob)
        try:
            for chunk in self.source.chunks(blob):
                upload.offer(chunk)
                yield chunk
            upload.offer(None)
            upload.thread.join()
        finally:
            upload.is_abandoned = True

    def _is_wanted(self, blob: Blob) -> bool:
        try:
            return not (self.has_failed or self.destination.has_blob(blob))
        except Failure:
            self.has_failed = True
            return False


class _Upload:
    def __init__(self, relay: Relay, blob: Blob) -> None:
        self.relay, self.blob = relay, blob
        self.is_abandoned = False  # by the reader
        self._has_begun = False
        self._is_listening = True
        self._offered: queue.Queue[bytes | None] = queue.Queue(_CHUNKS_AHEAD)
        self.thread = threading.Thread(target=self._send, daemon=True)
        self.thread.start()

    def offer(self, chunk: bytes | None) -> None:
        while self._is_listening:
            with suppress(queue.Full):
                return self._offered.put(chunk, timeout=_LOOK_EVERY_S)
        return None

    def _send(self) -> None:
        try:
            self.relay.destination.put_blob(self.blob, self._chunks, None)
        except Failure:
            self.relay.has_failed = True
        finally:
            self._is_listening = False

    def _chunks(self, offset: int) -> Iterator[bytes]:
        """After a fault the upload needs bytes that the reader has passed, and fetches its own."""
        self._is_listening, self._has_begun = not (self._has_begun or offset), True
        own = self._heard() if self._is_listening else self.relay.source.chunks(self.blob, offset)
        for chunk in own:
            if self.is_abandoned:
                raise Failure("the layer is no longer being read")
            yield chunk

    def _heard(self) -> Iterator[bytes]:
        while not self.is_abandoned:
            with suppress(queue.Empty):
                if (chunk := self._offered.get(timeout=_LOOK_EVERY_S)) is None:
                    return
                yield chunk
        yield b""  # so that `_chunks` stops the upload
