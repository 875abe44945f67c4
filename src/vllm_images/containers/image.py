"""Read, tag and remove an image that an engine holds."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import docker.errors

from vllm_images.containers.container import Container
from vllm_images.errors import Unreachable
from vllm_images.oci.archive import saved_image
from vllm_images.oci.image import CHUNK, Image, fingerprint
from vllm_images.oci.reference import Reference
from vllm_images.progress import Reporter

if TYPE_CHECKING:
    from vllm_images.containers.engine import Engine

_LOCATE = """
import glob, json, os, sys
found = lambda pattern: any(map(os.path.exists, glob.glob(pattern)))
print(json.dumps([[os.path.realpath(each), found(each)] for each in sys.argv[1:]]))
"""


class LocalImage:
    def __init__(self, engine: Engine, name: str, details: Mapping[str, Any]) -> None:
        self.engine = engine
        self.name = name  # by which the engine found it
        self.id: str = details["Id"]
        self.platform = f"{details['Os']}/{details['Architecture']}"
        self.settings: dict[str, Any] = details.get("Config") or {}
        self.labels: dict[str, str] = self.settings.get("Labels") or {}
        self._details = details

    def digests_in(self, name: str) -> list[str]:
        """Return the digests that the engine knows it by in that name's repository."""
        named = (each for each in self._details.get("RepoDigests") or [] if "<" not in each)
        repository = Reference.parse(name).name
        return [each.version for each in map(Reference.parse, named) if each.name == repository]

    @property
    def diff_ids(self) -> list[str]:
        return list((self._details.get("RootFS") or {}).get("Layers") or ())

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.platform, self.diff_ids, self.settings)

    def has_blobs_of(self, image: Image) -> bool:
        """Only the containerd store keeps packed layers, and a saved copy may have others."""
        digests = [self.id, *(e.partition("@")[2] for e in self._details.get("RepoDigests") or ())]
        return image.digest in digests or not self.engine.has_containerd_store

    def tag(self, tags: Iterable[str]) -> None:
        for reference in map(Reference.parse, tags):
            with self.engine.talking():
                self.engine.api.tag(self.id, reference.name, reference.tag, force=True)

    def discard(self) -> None:
        """Remove the image, unless something names it or builds on it."""
        if not self._details.get("RepoTags"):
            with self.engine.talking(), suppress(docker.errors.APIError):
                self.engine.api.remove_image(self.id, noprune=True)

    def saved(self) -> Image:
        with self.engine.talking():
            return saved_image(self.engine.api.get_image(self.id, chunk_size=CHUNK))

    def export(self, reporter: Reporter) -> Iterator[bytes]:
        """Yield the whole filesystem as one tar, from a container that is never started."""
        done, total = 0, self._details.get("Size", 0)
        with Container.create(self) as container:
            for chunk in container.export():
                done += len(chunk)
                reporter.transfer("reading the local image", min(done, total), total)
                yield chunk

    def locate(self, patterns: Sequence[str]) -> list[tuple[str, bool]] | None:
        """Return where each path or glob leads, and whether it exists, if the image can say."""
        program = ["python3", "-ISBc", _LOCATE, *patterns]
        with Container.create(self, entrypoint=program) as container:
            with suppress(Unreachable, ValueError):  # it has no such Python
                container.run()
                return [(path, exists) for path, exists in json.loads(container.logs(stderr=False))]
            return None

    def read_files(self, path: str) -> dict[str, bytes]:
        """Return a file, or the files in a folder, by name."""
        with Container.create(self) as container:
            return container.read_files(path)
