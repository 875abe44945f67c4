"""Read and write the manifests and blobs of one repository in a registry."""

import functools
import json
from collections.abc import Callable, Iterator

import requests
import urllib3

from vllm_images.cache import Cache
from vllm_images.errors import BadInput, Failure, NotFound, Unreachable
from vllm_images.oci import image as images
from vllm_images.oci.image import CHUNK, MAX_JSON_BYTES, Blob, Image, digest_of, verified
from vllm_images.oci.reference import Reference
from vllm_images.oci.transport import Interrupted, Transport, pause, retrying, root_cause
from vllm_images.progress import SILENT, Reporter

_MANIFEST_TYPES = (
    images.MANIFEST,
    images.INDEX,
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_transport = functools.cache(Transport)  # one login and one connection pool for each repository


class _Sized:
    """This stream has a length, so that requests sends Content-Length and no chunked encoding."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self.chunks = chunks
        self.len = size

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        return next(self.chunks)


class Repository:
    def __init__(
        self,
        reference: Reference,
        reporter: Reporter,
        cache: Cache | None = None,
        push: bool = False,
        patient: bool = True,
    ) -> None:
        """One that is not patient is for optional reads: it is silent, and soon gives up."""
        self.patient = patient
        self.reference = reference
        self.reporter = reporter if patient else SILENT
        self.cache = cache
        self.http = _transport(Reference(reference.registry, reference.repository))
        self.path = f"/v2/{reference.repository}"
        self.scopes = [f"repository:{reference.repository}:{'pull,push' if push else 'pull'}"]

    def image(self, platform: str | None) -> Image:
        top = self.manifest(self.reference.version)
        return images.resolve(str(self.reference), top, platform, self._document, self)

    def find_image(self, platform: str | None) -> Image | None:
        try:
            return self.image(platform)
        except NotFound:
            return None

    def tags(self) -> list[str]:
        found: list[str] = []
        page: str | None = f"{self.path}/tags/list?n=1000"
        while page:
            answer = retrying(
                functools.partial(self.http.send, "GET", page, self.scopes), self.reporter
            )
            try:
                listed = (answer.json()["tags"] or []) if answer.ok else []
            except (ValueError, LookupError, TypeError):
                raise Unreachable(f"{self.http.registry} sent no list of tags") from None
            page = answer.links.get("next", {}).get("url") if set(listed) - set(found) else None
            found += listed
        return found

    def chunks(self, blob: Blob, offset: int = 0) -> Iterator[bytes]:
        """After a break in mid-stream, carry on from the same byte."""
        done, attempt = offset, 0
        while done < blob.size:
            start = done
            try:
                for chunk in self._chunks_from(blob, done):
                    done += len(chunk)
                    yield chunk
                if done < blob.size:
                    raise Interrupted(f"{self.http.registry} sent layer {blob.short} truncated")
            except Interrupted as fault:
                attempt = 0 if done - start > 16 * CHUNK else attempt
                pause(fault, attempt, self.reporter)
                attempt += 1

    def has_blob(self, blob: Blob) -> bool:
        path = f"{self.path}/blobs/{blob.digest}"
        return retrying(lambda: self.http.send("HEAD", path, self.scopes), self.reporter).ok

    def put_blob(
        self, blob: Blob, chunks: Callable[[int], Iterator[bytes]], source: Reference | None
    ) -> None:
        """Mount it from `source`, a repository of this registry, or else upload it.

        `chunks(offset)` gives the bytes from that offset, and is called again after a fault.
        """
        start, scopes = f"{self.path}/blobs/uploads/", self.scopes
        if source:
            start += f"?mount={blob.digest}&from={source.repository}"
            scopes = [*scopes, f"repository:{source.repository}:pull"]

        def attempt() -> None:
            opened = self.http.send("POST", start, scopes)
            if opened.status_code == 201:
                return
            if not opened.ok or "Location" not in opened.headers:
                raise Unreachable(f"{self.reference.name} takes no uploads; does it exist?")
            location = opened.headers["Location"]
            location += f"{'&' if '?' in location else '?'}digest={blob.digest}"
            headers = {"Content-Type": "application/octet-stream"}
            done = self.http.send(
                "PUT", location, scopes, headers, lambda: _Sized(chunks(0), blob.size)
            )
            if not done.ok:
                raise Interrupted(f"{self.http.registry} lost the upload of {blob.short}")

        retrying(attempt, self.reporter)

    def tag_as(self, tag: str) -> None:
        """Give another tag to what the reference names, be that one image or a whole index."""
        self.put_manifest(self.manifest(self.reference.version), tag)

    def put_manifest(self, content: bytes, version: str) -> None:
        document = json.loads(content)
        kind = document.get("mediaType") or (
            images.INDEX if "manifests" in document else images.MANIFEST
        )
        path, headers = f"{self.path}/manifests/{version}", {"Content-Type": kind}
        send = functools.partial(self.http.send, "PUT", path, self.scopes, headers)
        if not retrying(lambda: send(lambda: content), self.reporter).ok:
            raise Unreachable(f"{self.reference.name} refused the manifest for {version}")

    def _chunks_from(self, blob: Blob, offset: int) -> Iterator[bytes]:
        headers = {"Range": f"bytes={offset}-"} if offset else {}
        path = f"{self.path}/blobs/{blob.digest}"
        with self.http.send("GET", path, self.scopes, headers, stream=True) as response:
            if not response.ok:
                raise NotFound(f"{self.reference.name} no longer has blob {blob.digest}")
            skip = 0 if response.status_code == 206 else offset  # Range is optional
            for chunk in self._body(response):
                if skip < len(chunk):
                    yield chunk[skip:]
                skip = max(skip - len(chunk), 0)

    def _body(self, response: requests.Response) -> Iterator[bytes]:
        try:
            yield from response.raw.stream(CHUNK, decode_content=False)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Interrupted(f"{self.http.registry} broke off: {root_cause(error)}") from None

    def _document(self, blob: Blob) -> bytes:
        if blob.media_type in _MANIFEST_TYPES:
            return self.manifest(blob.digest)
        return self._cached(blob.digest, lambda: b"".join(verified(self.chunks(blob), blob)))

    def manifest(self, version: str) -> bytes:
        """Return the manifest or index of a tag or digest, or raise NotFound."""

        def fetch() -> bytes:
            path = f"{self.path}/manifests/{version}"
            headers = {"Accept": ", ".join(_MANIFEST_TYPES)}
            with self.http.send("GET", path, self.scopes, headers, stream=True) as response:
                if not response.ok:
                    raise NotFound(f"no such image: {self.reference}")
                content = b""
                for chunk in self._body(response):
                    content += chunk
                    if len(content) > MAX_JSON_BYTES:
                        raise BadInput(f"the manifest of {self.reference} is over the size limit")
            if version.startswith("sha256:") and digest_of(content) != version:
                raise Failure(f"the manifest of {self.reference} does not match its digest")
            return content

        return self._cached(version, lambda: retrying(fetch, self.reporter))

    def _cached(self, version: str, fetch: Callable[[], bytes]) -> bytes:
        content = self.cache.get(version) if self.cache and version.startswith("sha256:") else None
        if content is None or digest_of(content) != version:
            content = fetch()
            if self.cache and not self.cache.find(digest_of(content)):
                self.cache.put(digest_of(content), content)
        return content
