"""Put one blob in a repository. A large one goes in parts, so that a fault costs only one."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import requests

from vllm_images.errors import Failure, Unreachable
from vllm_images.net.retries import RetryPolicy, TransientError
from vllm_images.net.threads import stop_if_cancelled
from vllm_images.oci import hosts, transport
from vllm_images.oci.image import CHUNK, Blob
from vllm_images.oci.reference import Reference
from vllm_images.oci.tar_reader import ChunkReader
from vllm_images.oci.transport import Refused, Transport
from vllm_images.progress import Reporter

Chunks = Callable[[int], Iterator[bytes]]  # a blob's bytes from an offset
PART = 64 << 20  # few round trips, and under the 100 MB at which Cloudflare refuses a request
SMALLEST_PART = 1 << 20
_TRIES = 5  # where an upload cannot resume, each takes long and none counts as progress
_NOT_THIS_WAY = (400, 404, 405, 406, 409, 411, 413, 415, 416, 422, 501)
_BUSY = (429, 503)


class Upload:
    def __init__(
        self, http: Transport, scopes: Sequence[str], blob: Blob, chunks: Chunks, reporter: Reporter
    ) -> None:
        self.http = http
        self.scopes = scopes
        self.blob = blob
        self.reporter = reporter
        self.source = _Source(chunks, blob.size)
        self.path = f"/v2/{http.repository.repository}/blobs/"
        self.location = ""  # of the open session
        self.held = 0  # the bytes that the session is known to hold
        self.most_held = 0
        # Where parts must be small they are slow, so they wait until one request has failed.
        limit = hosts.largest_part(http.registry)
        self.part = PART if limit is None else blob.size
        self.largest, self.smallest = PART if limit is None else limit, SMALLEST_PART
        self.remarks = hosts.upload_limits(http.registry, blob.size)

    def run(self, mount_from: Reference | None) -> None:
        retries = RetryPolicy(self.reporter, tries=_TRIES)
        while True:
            before = self.most_held
            try:
                if self._prepare(mount_from) or self._send():
                    return
            except TransientError as fault:
                retries.wait(fault, advanced=self.most_held > before)

    @property
    def _is_in_parts(self) -> bool:
        return self.part < self.blob.size

    def _prepare(self, mount_from: Reference | None) -> bool:
        """Resume the session or open one. Return whether the blob is there already."""
        if self.location:
            if self._is_in_parts and self._resume():
                return False
            # It may be only the last answer that was lost.
            if self.http.send("HEAD", self.path + self.blob.digest, self.scopes).ok:
                return True
            if self.held:
                cause = f"{self.http.registry} did not keep the upload of layer {self.blob.short}"
                self.reporter.say(f"{cause}, so it starts again")
        self.location, self.held = "", 0
        opened = self._mount(mount_from) if mount_from else None
        opened = opened or self.http.send("POST", f"{self.path}uploads/", self.scopes)
        if opened.status_code == 201:
            return True
        if not opened.ok or "Location" not in opened.headers:
            raise Unreachable(
                f"{self.http.repository.name} does not accept uploads; check that the repository "
                "exists"
            )
        self._follow(opened)
        if (least := opened.headers.get("OCI-Chunk-Min-Length", "")).isdecimal():
            self.smallest = max(self.smallest, int(least))
            self.part = max(self.part, self.smallest)
        self.reporter.tell(self.remarks)
        self.remarks = []
        return False

    def _mount(self, source: Reference) -> requests.Response | None:
        path = f"{self.path}uploads/?mount={self.blob.digest}&from={source.repository}"
        scopes = [*self.scopes, f"repository:{source.repository}:pull"]
        with suppress(Refused):  # this login may not read there, or mounts are turned off
            return self.http.send("POST", path, scopes, allowed=())
        return None

    def _resume(self) -> bool:
        """Ask the session what it holds, and return whether it can go on from there."""
        try:
            status = self.http.send("GET", self.location, self.scopes, allowed=(500,))
        except Refused:
            return False
        held = _held(status)
        # Quay's range ends one byte late, which shows where it holds whole parts only.
        if held and held - 1 in (self.held, min(self.held + self.part, self.blob.size)):
            held -= 1
        # An empty session says 0-0, and so does one that holds a byte or cannot resume.
        if not (status.ok and held and 1 < held <= self.blob.size):
            return False
        self._follow(status, held)
        return True

    def _send(self) -> bool:
        """Send the rest. Return False if it has to start again in another way."""
        start, pulled = self.held, self.source.pulled
        try:
            while self._is_in_parts and self.held < self.blob.size:
                if not self._send_part():
                    return False
            return self._finish()
        except TransientError as fault:
            # Not one request of this size got through, so something on the way may limit them.
            if self.held == start and self.source.pulled > pulled and fault.status not in _BUSY:
                self._send_less()
            raise

    def _send_part(self) -> bool:
        end = min(self.held + self.part, self.blob.size)
        answer = self._request("PATCH", self.location, end)
        if answer.ok and _held(answer) in (end, end + 1, None):
            self._follow(answer, end)
            return True
        if answer.status_code == 404 and self.held:
            raise self._lost()
        is_too_large = answer.status_code in (413, 416) and not self.most_held
        return self._start_again(is_too_large and self._send_less())

    def _finish(self) -> bool:
        url = f"{self.location}{'&' if '?' in self.location else '?'}digest={self.blob.digest}"
        answer = self._request("PUT", url, self.blob.size)
        if answer.status_code == 404:
            raise self._lost()
        if not answer.ok and self._is_in_parts:  # the parts did not add up to the digest
            return self._start_again(in_parts=False)
        if answer.status_code in (413, 416) and self._send_less():
            return self._start_again(in_parts=True)
        return self.http.checked(answer, self.scopes).ok

    def _request(self, method: str, url: str, end: int) -> requests.Response:
        start, headers = self.held, {"Content-Type": "application/octet-stream"}
        if method == "PATCH":
            headers["Content-Range"] = f"{start}-{end - 1}"
        # urllib3 applies the time to connect to sending as well.
        timeout = (transport.STALL_S, transport.SLOW_ANSWER_S)
        body = (lambda: self.source.between(start, end)) if start < end else None
        return self.http.send(
            method, url, self.scopes, headers, body, timeout=timeout, allowed=_NOT_THIS_WAY
        )

    def _send_less(self) -> bool:
        """Make the parts smaller, and return whether they could be."""
        now = min(self.part, self.blob.size)
        smaller = min(max(now // 4, self.smallest), self.largest)
        if self.smallest <= smaller < now:
            self.part = smaller
            return True
        if self._is_in_parts and not self.most_held:  # no part of any size was ever taken
            self._start_again(in_parts=False)
        return False

    def _start_again(self, in_parts: bool) -> bool:
        self.location = ""
        if not in_parts and self._is_in_parts:
            self.part, self.largest = self.blob.size, 0
            self.reporter.say(
                f"{self.http.registry} does not accept layer {self.blob.short} in chunks; "
                "sending it in one request, which cannot resume"
            )
        return False

    def _follow(self, answer: requests.Response, held: int = 0) -> None:
        if "Location" in answer.headers:
            self.location = self.http.resolve(answer.url, answer.headers["Location"])
        self.held, self.most_held = held, max(self.most_held, held)

    def _lost(self) -> TransientError:
        return TransientError(f"{self.http.registry} lost the upload of {self.blob.short}")


class _Source:
    """One stream feeds part after part, and is opened again only to go to another place."""

    def __init__(self, chunks: Chunks, size: int) -> None:
        self.chunks = chunks
        self.size = size
        self.pulled = 0  # in all, counting what was sent twice
        self._reader = ChunkReader(())
        self._at = -1

    def between(self, start: int, end: int) -> Iterator[bytes]:
        return _Sized(self._read(start, end), end - start)

    def _read(self, start: int, end: int) -> Iterator[bytes]:
        if self._at != start:
            self._reader, self._at = ChunkReader(stop_if_cancelled(self.chunks(start))), start
        while self._at < end:
            at, self._at = self._at, -1  # a stream that has raised is of no more use
            try:
                piece = self._reader.read(min(CHUNK, end - at))
                is_sound = piece and (at + len(piece) < self.size or not self._reader.read(1))
            except OSError as error:  # requests would take it for a fault of the network
                raise Failure(f"cannot read a layer to upload it: {error}") from None
            if not is_sound:
                raise Failure(f"a layer to upload is not of its stated size, {self.size} bytes")
            self._at, self.pulled = at + len(piece), self.pulled + len(piece)
            yield piece


class _Sized:
    """This stream has a length, so that requests sends Content-Length and no chunked encoding."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self.chunks = chunks
        self.len = size

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        return next(self.chunks)


def _held(answer: requests.Response) -> int | None:
    stated = re.fullmatch(r"(?:bytes[= ])?0-(\d+)", answer.headers.get("Range", ""))
    return int(stated[1]) + 1 if stated else None
