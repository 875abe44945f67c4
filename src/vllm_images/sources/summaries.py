"""Keep the summaries of locked bases: in the cache, and as artifacts beside the images."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from posixpath import join
from typing import BinaryIO, TypedDict, cast

from vllm_images.cache import Cache
from vllm_images.errors import Failure, NotFound
from vllm_images.net.threads import read_ahead
from vllm_images.oci.image import CHUNK, MANIFEST, Blob, Image, canonical_json, verified
from vllm_images.oci.push import push
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.oci.stack import Stack
from vllm_images.oci.summary import Children, Summary, encode
from vllm_images.oci.table import Merged
from vllm_images.oci.tar_reader import ChunkReader
from vllm_images.progress import Reporter
from vllm_images.runtime.locating.survey import Site
from vllm_images.runtime.patching.record import DESCRIPTION_PATH, RECORD_PATH
from vllm_images.sources.inputs import SOURCE_SUFFIXES

_CONFIG = "application/vnd.vllm-images.base-summary.config.v1+json"
_LAYER = "application/vnd.vllm-images.base-summary.v1+zstd"
_LEVEL = 9
_CHUNKS_AHEAD = 4


class Pinned(TypedDict):
    """The digest is of the plain bytes, as those do not depend on a compressor's version."""

    digest: str
    size: int
    files: list[str]  # whose content it holds, besides the packages' source


def store(pieces: Iterable[bytes], files: list[str], cache: Cache) -> Pinned:
    """Put a new summary in the cache, and return what pins it."""
    with tempfile.TemporaryFile() as scratch:
        scratch.writelines(pieces)
        size = scratch.tell()
        scratch.seek(0)
        digest = "sha256:" + hashlib.file_digest(scratch, "sha256").hexdigest()
        scratch.seek(0)
        pinned = Pinned(digest=digest, size=size, files=files)
        _keep(iter(lambda: scratch.read(CHUNK), b""), pinned, cache)
    return pinned


class Summaries:
    def __init__(
        self, cache: Cache, reporter: Reporter, repository: str | None, usual: str | None
    ) -> None:
        self.cache = cache
        self.reporter = reporter
        self.repository = repository  # of this job's image
        self.usual = usual  # of the project's images, which differs under --tag
        self._is_published: dict[str, bool] = {}

    def open(self, pinned: Pinned) -> Summary | None:
        """Return nothing if it is missing or wrong, as the base's layers can always be read."""
        data = self.cache.mapped(_key(pinned))
        if data is None and self.repository and pinned["digest"] not in self._is_published:
            self._is_published[pinned["digest"]] = self._fetch(pinned)
            if not self._is_published[pinned["digest"]] and self.usual != self.repository:
                Summaries(self.cache, self.reporter, self.usual, self.usual).open(pinned)
            data = self.cache.mapped(_key(pinned))
        return Summary(data) if data else None

    def is_cached(self, pinned: Pinned) -> bool:
        return self.cache.find(_key(pinned)) is not None

    def is_published(self, pinned: Pinned) -> bool:
        if pinned["digest"] not in self._is_published:
            with suppress(NotFound):
                return bool(self._repository(pinned, push=True).manifest(_tag(pinned)))
        return self._is_published.get(pinned["digest"], False)

    def publish(self, pinned: Pinned, base_digest: str) -> None:
        import zstandard

        if (path := self.cache.find(_key(pinned))) is None:
            raise Failure("it is not in the cache")
        size, packer = pinned["size"], zstandard.ZstdCompressor(_LEVEL).compressobj()
        with path.open("rb") as file:
            pieces = (file.read(min(CHUNK, size - at)) for at in range(0, size, CHUNK))
            packed = b"".join([*map(packer.compress, pieces), packer.flush()])
        config = canonical_json({"base": base_digest, "summary": pinned["digest"]})
        layer = Blob.of(_LAYER, packed)
        parts = {"config": Blob.of(_CONFIG, config).descriptor(), "layers": [layer.descriptor()]}
        manifest = canonical_json({"schemaVersion": 2, "mediaType": MANIFEST, **parts})
        repository = self._repository(pinned, push=True)
        push(Image(manifest, config, repository, {layer.digest: packed}), repository.reference)
        self.reporter.say(
            f"published {repository.reference}, a summary of the base that makes later builds "
            "faster"
        )

    def _fetch(self, pinned: Pinned) -> bool:
        import zstandard

        repository = self._repository(pinned)
        try:
            (layer,) = Image(repository.manifest(_tag(pinned)), b"", repository).layers
            packed = cast(BinaryIO, ChunkReader(repository.chunks(layer)))  # it is only read
            plain = zstandard.ZstdDecompressor().read_to_iter(packed, CHUNK >> 2, CHUNK)
            with closing(read_ahead(plain, _CHUNKS_AHEAD)) as unpacked:
                _keep(unpacked, pinned, self.cache)
        except NotFound:
            return False
        except (Failure, ValueError, LookupError, TypeError, zstandard.ZstdError) as error:
            cause = f"{repository.reference} cannot be used ({error})"
            self.reporter.note(f"{cause}, so the base's layers are read, which is slower")
            return False
        return True

    def _repository(self, pinned: Pinned, push: bool = False) -> Repository:
        reference = Reference.parse(f"{self.repository}:{_tag(pinned)}")
        return Repository(reference, self.reporter, push=push, is_essential=push)


def _keep(chunks: Iterator[bytes], pinned: Pinned, cache: Cache) -> None:
    with cache.writing(_key(pinned)) as temporary, temporary.open("wb") as file:
        file.writelines(verified(chunks, Blob("", pinned["digest"], pinned["size"])))


def _key(pinned: Pinned) -> str:
    return f"summary {pinned['digest']}"


def _tag(pinned: Pinned) -> str:
    """No target's name starts with an underscore."""
    return f"_base-{pinned['digest'][7:39]}"


# A change to what this chooses changes every lock's digest of a summary.
def summarise(stack: Stack, site: Site, files: Iterable[str]) -> Iterator[bytes]:
    """Yield a summary of every directory, the packages' source and metadata, and these files."""
    stack.load(range(len(stack.listings)))
    wanted = {RECORD_PATH, DESCRIPTION_PATH, *files}
    for root in filter(None, site.roots.values()):
        wanted.update(source_files(stack, root))
    for folder in site.directories:
        for name in (each for each in stack.listdir(folder) if each.endswith("-info")):
            wanted.add(join(folder, name, "entry_points.txt"))
            wanted.update([join(folder, name, "METADATA")] if name.startswith("vllm") else [])
    stack.prefetch(wanted)
    return encode(_folders(stack, "/"), _contents(stack, sorted(wanted)))


def source_files(stack: Stack, root: str) -> list[str]:
    paths = (join(at, name) for at, children in _folders(stack, root) for name in children)
    return [path for path in paths if path.endswith(SOURCE_SUFFIXES)]


def _folders(stack: Stack, top: str) -> Iterator[tuple[str, Children]]:
    pending = [(top, node)] if (node := stack.node(top)) else []
    while pending:
        folder, node = pending.pop()
        yield folder, (children := stack.children(folder, node))
        pending += [(join(folder, k), v) for k, v in children.items() if v.entry.kind == "dir"]


def _contents(stack: Stack, paths: Iterable[str]) -> Iterator[tuple[Merged, bytes]]:
    for path in paths:
        if (content := stack.read(path)) is not None and (node := stack.node(stack.realpath(path))):
            yield node, content
