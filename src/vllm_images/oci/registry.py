"""Read and write the manifests and blobs of one repository in a registry."""

import functools
import json
import re
import time
from collections.abc import Callable, Iterator

import requests

from vllm_images.cache import Cache
from vllm_images.errors import BadInput, Failure, NotFound, Unreachable
from vllm_images.net.download import body, download
from vllm_images.net.retries import RetryPolicy
from vllm_images.net.threads import interruptibly
from vllm_images.oci import image as images
from vllm_images.oci import transport
from vllm_images.oci.endpoint import Timeout
from vllm_images.oci.image import MAX_JSON_BYTES, Blob, Image, digest_of, verified
from vllm_images.oci.reference import DIGEST, Reference
from vllm_images.oci.transport import Transport
from vllm_images.oci.upload import Chunks, Upload
from vllm_images.progress import SILENT, Reporter

_MANIFEST_TYPES = (
    images.MANIFEST,
    images.INDEX,
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_transport = functools.cache(Transport)  # one login for each repository


class Repository:
    def __init__(
        self,
        reference: Reference,
        reporter: Reporter,
        cache: Cache | None = None,
        push: bool = False,
        is_essential: bool = True,
    ) -> None:
        """One that is not essential is for optional reads: it is silent, and soon gives up."""
        self.is_essential = is_essential
        self.reference = reference
        self.reporter = reporter if is_essential else SILENT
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

    def current_digest(self) -> str | None:
        """Ask for a tag's digest by HEAD, which Docker Hub does not count as a pull."""
        path = f"{self.path}/manifests/{self.reference.version}"
        headers = {"Accept": ", ".join(_MANIFEST_TYPES)}
        answer = self._retry_policy().retrying(lambda: self._send("HEAD", path, headers))
        digest = answer.headers.get("Docker-Content-Digest", "")
        return digest if answer.ok and re.fullmatch(DIGEST, digest) else None

    def tags(self) -> list[str]:
        found: list[str] = []
        page: str | None = f"{self.path}/tags/list?n=1000"
        while page:
            answer = self._retry_policy().retrying(functools.partial(self._send, "GET", page))
            if found and not answer.ok:
                cause = f"answered HTTP {answer.status_code} for a later page of tags"
                raise Unreachable(f"{self.http.registry} {cause}; try again")
            try:
                listed = (answer.json()["tags"] or []) if answer.ok else []
            except (ValueError, LookupError, TypeError):
                raise Unreachable(f"{self.http.registry} sent no list of tags") from None
            page = answer.links.get("next", {}).get("url") if set(listed) - set(found) else None
            found += listed
        return found

    def chunks(self, blob: Blob, offset: int = 0) -> Iterator[bytes]:
        """After a break in mid-stream, carry on from the same byte."""
        path, wait = f"{self.path}/blobs/{blob.digest}", transport.STALL_S

        def get(headers: dict[str, str]) -> requests.Response:
            nonlocal wait
            timeout, started = (transport.CONNECT_S, wait), time.monotonic()
            try:
                response = self._send("GET", path, headers, stream=True, timeout=timeout)
            finally:  # a cache may be silent until it has fetched the whole layer itself
                was_silent = time.monotonic() - started >= transport.STALL_S
                wait = transport.SLOW_ANSWER_S if was_silent else transport.STALL_S
            if not response.ok:
                response.close()
                raise NotFound(f"{self.reference.name} no longer has blob {blob.digest}")
            return response

        what = f"layer {blob.short} from {self.http.registry}"
        return download(get, what, self._retry_policy(), offset, blob.size)

    def has_blob(self, blob: Blob) -> bool:
        path = f"{self.path}/blobs/{blob.digest}"
        return self._retry_policy().retrying(lambda: self._send("HEAD", path)).ok

    def put_blob(self, blob: Blob, chunks: Chunks, source: Reference | None) -> None:
        """Mount it from `source`, a repository of this registry, or else upload it.

        `chunks(offset)` gives the bytes from that offset, and is called again after a fault.
        """
        upload = Upload(self.http, self.scopes, blob, chunks, self.reporter)
        interruptibly(lambda: upload.run(source))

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
        if not self._retry_policy().retrying(lambda: send(lambda: content)).ok:
            raise Unreachable(f"{self.reference.name} refused the manifest for {version}")

    def _retry_policy(self) -> RetryPolicy:
        return RetryPolicy.of(self.reporter, self.is_essential)

    def _send(
        self,
        method: str,
        path: str,
        headers: dict[str, str] | None = None,
        stream: bool = False,
        timeout: Timeout | None = None,
    ) -> requests.Response:
        timeout = timeout if self.is_essential else transport.BRIEF
        return self.http.send(method, path, self.scopes, headers, stream=stream, timeout=timeout)

    def _document(self, blob: Blob) -> bytes:
        if blob.media_type in _MANIFEST_TYPES:
            return self.manifest(blob.digest)
        return self._cached(blob.digest, lambda: b"".join(verified(self.chunks(blob), blob)))

    def manifest(self, version: str) -> bytes:
        """Return the manifest or index of a tag or digest, or raise NotFound."""

        def fetch() -> bytes:
            path = f"{self.path}/manifests/{version}"
            headers = {"Accept": ", ".join(_MANIFEST_TYPES)}
            with self._send("GET", path, headers, stream=True) as response:
                if not response.ok:
                    raise NotFound(f"no such image: {self.reference}")
                content = b""
                for chunk in body(response, f"a manifest from {self.http.registry}"):
                    content += chunk
                    if len(content) > MAX_JSON_BYTES:
                        raise BadInput(f"the manifest of {self.reference} is over the size limit")
            if version.startswith("sha256:") and digest_of(content) != version:
                raise Failure(f"the manifest of {self.reference} does not match its digest")
            return content

        return self._cached(version, lambda: self._retry_policy().retrying(fetch))

    def _cached(self, version: str, fetch: Callable[[], bytes]) -> bytes:
        content = self.cache.get(version) if self.cache and version.startswith("sha256:") else None
        if content is None or digest_of(content) != version:
            content = fetch()
            if self.cache and not self.cache.find(digest_of(content)):
                self.cache.put(digest_of(content), content)
        return content
