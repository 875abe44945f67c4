"""An image is an immutable value that holds its manifest, its config, and where its blobs are."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from vllm_images.errors import BadInput, Failure, WrongPlatform
from vllm_images.oci.reference import DIGEST
from vllm_images.progress import SILENT, Reporter

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
_INHERITED = ("Env", "User", "WorkingDir", "Entrypoint", "Cmd", "Labels", "Volumes")
CHUNK = 1 << 20
MAX_JSON_BYTES = 8 << 20
_MAX_INDEX_DEPTH = 4


class Blob(NamedTuple):
    media_type: str
    digest: str
    size: int

    @classmethod
    def of(cls, media_type: str, content: bytes) -> Blob:
        return cls(media_type, digest_of(content), len(content))

    @classmethod
    def parse(cls, descriptor: Mapping[str, Any]) -> Blob:
        # A digest becomes part of a URL or a path.
        if not re.fullmatch(DIGEST, descriptor["digest"]):
            raise BadInput(
                f"a manifest names {descriptor['digest']!r}, which is not a SHA-256 digest"
            )
        return cls(descriptor.get("mediaType", ""), descriptor["digest"], int(descriptor["size"]))

    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}

    @property
    def short(self) -> str:
        return self.digest[7:19]


class Store(Protocol):
    def chunks(self, blob: Blob, offset: int = 0) -> Iterator[bytes]:
        """Yield the blob's bytes from an offset, not yet verified."""


class Spooled(Protocol):
    """This is a new blob that is too large to hold in memory."""

    def chunks(self, offset: int = 0) -> Iterator[bytes]: ...


@dataclass(frozen=True)
class Image:
    manifest_bytes: bytes
    config_bytes: bytes
    store: Store
    added: Mapping[str, bytes | Spooled] = field(default_factory=dict)  # new blobs, by digest

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return dict(json.loads(self.manifest_bytes))

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(json.loads(self.config_bytes))

    @property
    def digest(self) -> str:
        return digest_of(self.manifest_bytes)

    @property
    def media_type(self) -> str:
        return str(self.manifest.get("mediaType", MANIFEST))

    @property
    def settings(self) -> dict[str, Any]:
        """Return Env, User, Labels and the rest."""
        return self.config.get("config") or {}

    @property
    def labels(self) -> dict[str, str]:
        return self.settings.get("Labels") or {}

    @property
    def platform(self) -> str:
        return _platform(self.config)

    @property
    def layers(self) -> list[Blob]:
        return [Blob.parse(each) for each in self.manifest["layers"]]

    @property
    def config_blob(self) -> Blob:
        return Blob.parse(self.manifest["config"])

    @property
    def diff_ids(self) -> list[str]:
        """Return the layers' hashes when unpacked, which are the same wherever the image is."""
        return list(self.config["rootfs"]["diff_ids"])

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.platform, self.diff_ids, self.settings)

    def chunks(
        self, blob: Blob, reporter: Reporter = SILENT, verb: str = "reading", offset: int = 0
    ) -> Iterator[bytes]:
        """Yield a blob's bytes. The last chunk comes only once the digest is known to be right.

        From an offset the digest cannot be checked, so the caller must have that done.
        """
        if blob.digest == self.config_blob.digest:
            return iter([self.config_bytes[offset:]])
        if (new := self.added.get(blob.digest)) is not None:
            return iter([new[offset:]]) if isinstance(new, bytes) else new.chunks(offset)
        label = f"{verb} layer {blob.short}"
        return verified(self.store.chunks(blob, offset), blob, reporter, label, offset)


def fingerprint(platform: str, diff_ids: object, settings: Mapping[str, Any]) -> str:
    """Hash what stays the same of an image through `docker save` and `load`, as no digest does."""
    inherited = [settings.get(key) or None for key in _INHERITED]
    return hashlib.sha256(canonical_json([platform, diff_ids, inherited])).hexdigest()


def parse_env(settings: Mapping[str, Any]) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in settings.get("Env") or ())


def digest_of(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def canonical_json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def make_manifest(config: bytes, layers: Iterable[Blob]) -> bytes:
    return canonical_json(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": Blob.of(CONFIG, config).descriptor(),
            "layers": [layer.descriptor() for layer in layers],
        }
    )


def verified(
    chunks: Iterable[bytes],
    blob: Blob,
    reporter: Reporter = SILENT,
    label: str = "",
    offset: int = 0,
) -> Iterator[bytes]:
    digest, done = hashlib.sha256(), offset
    for chunk in chunks:
        digest.update(chunk)
        done += len(chunk)
        is_whole = done == blob.size and not offset
        if done > blob.size or (is_whole and digest.hexdigest() != blob.digest[7:]):
            raise Failure(
                f"the image's blob {blob.digest} is corrupt: its bytes do not match its digest. "
                "Copy or push that image again"
            )
        reporter.transfer(label, done, blob.size)
        yield chunk
    if done < blob.size:
        raise Failure(f"blob {blob.digest} is truncated: {done} of {blob.size} bytes came")


def resolve(
    name: str, top: bytes, platform: str | None, fetch: Callable[[Blob], bytes], store: Store
) -> Image:
    """Follow an index to one platform's image. With no platform, take the first."""
    offered: list[str] = []

    def search(content: bytes, depth: int) -> Image | None:
        document = json.loads(content)
        if "manifests" not in document:
            image = Image(content, fetch(_small(document["config"])), store)
            offered.append(image.platform)
            return image if platform in (None, image.platform) and image.layers else None
        for entry in document["manifests"] if depth < _MAX_INDEX_DEPTH else ():
            stated = _platform(entry["platform"]) if "platform" in entry else None
            if stated and (stated == "unknown/unknown" or platform not in (None, stated)):
                offered.append(stated)
            elif found := search(fetch(_small(entry)), depth + 1):
                return found
        return None

    try:
        image = search(top, 0)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{name} is not a container image that can be read: {error!r}") from None
    if image is None:
        raise WrongPlatform(name, platform, set(offered) - {"unknown/unknown"})
    return image


def _small(descriptor: Mapping[str, Any]) -> Blob:
    blob = Blob.parse(descriptor)
    if blob.size > MAX_JSON_BYTES:
        raise BadInput(f"{blob.digest} is over the limit of {MAX_JSON_BYTES >> 20} MB for JSON")
    return blob


def _platform(fields: Mapping[str, Any]) -> str:
    return f"{fields['os']}/{fields['architecture']}"
