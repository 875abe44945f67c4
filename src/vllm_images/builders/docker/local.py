"""Images that an engine holds."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from vllm_images.builders.docker import containers
from vllm_images.builders.docker.engine import Engine
from vllm_images.cache import Cache
from vllm_images.errors import WrongPlatform
from vllm_images.oci.archive import Saved
from vllm_images.oci.image import Image
from vllm_images.oci.listing import Listing
from vllm_images.oci.reference import Reference
from vllm_images.progress import Report
from vllm_images.runtime.patching.model import Record
from vllm_images.runtime.patching.record import RECORD_PATH
from vllm_images.sources.image import ImageFiles, keep, open_files


class LocalImage:
    def __init__(self, engine: Engine, details: Mapping[str, Any]) -> None:
        self.engine = engine
        self.id: str = details["Id"]
        self.platform = f"{details['Os']}/{details['Architecture']}"
        self.settings: dict[str, Any] = details.get("Config") or {}
        self.labels: dict[str, str] = self.settings.get("Labels") or {}
        self._repo_digests = [
            Reference.parse(each) for each in details.get("RepoDigests") or [] if "<" not in each
        ]

    @classmethod
    def find(cls, engine: Engine, name: str) -> LocalImage | None:
        reference = Reference.parse(name)
        details = engine.inspect(str(reference._replace(tag=None)) if reference.digest else name)
        return cls(engine, details) if details else None

    def digest_in(self, name: str) -> str | None:
        """Its digest in that repository, if it was pulled from or pushed to there."""
        repository = Reference.parse(name).name
        return next((each.digest for each in self._repo_digests if each.name == repository), None)

    def require_platform(self, name: str, platform: str) -> None:
        if self.platform != platform:
            raise WrongPlatform(name, platform, [self.platform])

    def open(
        self, label: str, packages: set[str], env: Mapping[str, str], cache: Cache, report: Report
    ) -> ImageFiles:
        listing = Listing(
            self.id, lambda: containers.export(self.engine, self.id, report), cache, keep
        )
        return open_files(label, [listing], self.settings, packages, env)

    @contextmanager
    def saved(self) -> Iterator[Image]:
        """An engine gives its layers only as one tar, so that goes to a temporary file."""
        with tempfile.TemporaryFile() as file:
            self.engine.save(self.id, file)
            yield Saved(file).image()

    def record(self) -> Record | None:
        content = containers.read_file(self.engine, self.id, RECORD_PATH)
        return json.loads(content) if content else None
