"""Get wheels into the cache, where each is kept under its hash."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_images.cache import SEAL_BYTES, Cache
from vllm_images.catalog.lock import FILE_NAME, LockedWheel
from vllm_images.catalog.packages import wheel_url
from vllm_images.errors import Failure
from vllm_images.net.threads import in_parallel
from vllm_images.plan.install import PlannedInstall
from vllm_images.progress import Reporter
from vllm_images.sources.wheel import member_names, open_zip

if TYPE_CHECKING:
    from vllm_images.installing.finding import Offer

_PARALLEL_DOWNLOADS = 4


class Fetched:
    """This wheel is in the cache, and has the hash that it is kept under."""

    def __init__(self, file: str, sha256: str, path: Path) -> None:
        self.file, self.sha256, self._path = file, sha256, path
        self.archive: zipfile.ZipFile = open_zip(file, path)
        self.archive.filename = file
        self.names = member_names(file, self.archive)

    def copy_to(self, folder: Path) -> Path:
        """Write the very file that was fetched, for a tool that minds the cache's seal."""
        shutil.copyfile(self._path, copy := folder / self.file)
        os.truncate(copy, copy.stat().st_size - SEAL_BYTES)
        return copy


class Fetcher:
    def __init__(self, install: PlannedInstall, cache: Cache, reporter: Reporter) -> None:
        self.install, self.cache, self.reporter = install, cache, reporter

    def locked(self, wheels: list[LockedWheel]) -> list[Fetched]:
        """Return exactly these files. The network is used only for those that the cache lacks."""
        return in_parallel(self._locked, wheels, _PARALLEL_DOWNLOADS)

    def local(self, file: str, content: bytes) -> Fetched:
        sha256 = hashlib.sha256(content).hexdigest()
        if not self.cache.find(_key(sha256)):
            self.cache.put(_key(sha256), content)
        return Fetched(file, sha256, self.cache.path(_key(sha256)))

    def offered(self, offer: "Offer", says: str = "its source") -> Fetched:
        """Return a file, which must have the offer's hash if that has one."""
        from vllm_images.sources import index  # slow to import, and a warm run needs none of it

        if offer.sha256 and (kept := self.cache.find(_key(offer.sha256))):
            return Fetched(offer.file, offer.sha256, kept)
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(path := offer.address, str):
                self.reporter.say(f"downloading {offer.file}")
                url, path = path, Path(folder, "wheel")
                index.download(
                    {"file": offer.file, "url": url, "sha256": "", "version": "", "yanked": False},
                    path,
                )
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            if offer.sha256 not in ("", sha256):
                raise Failure(
                    f"{offer.file} has the hash {sha256}, but {says} expects {offer.sha256}; the "
                    "file is damaged or was replaced"
                )
            with self.cache.writing(_key(sha256)) as entry:
                shutil.copyfile(path, entry)
        return Fetched(offer.file, sha256, self.cache.path(_key(sha256)))

    def _locked(self, wheel: LockedWheel) -> Fetched:
        if path := self.cache.find(_key(wheel.sha256)):
            return Fetched(wheel.file, wheel.sha256, path)
        if content := dict(self.install.local.values()).get(wheel.file):
            if (found := self.local(wheel.file, content)).sha256 == wheel.sha256:
                return found
            raise Failure(
                f"{wheel.file} does not have the hash that {FILE_NAME} records; if you changed "
                "it on purpose, run `vllm-images lock --update`"
            )
        return self.offered(self._offer(wheel)._replace(sha256=wheel.sha256), FILE_NAME)

    def _offer(self, wheel: LockedWheel) -> "Offer":
        from vllm_images.installing.finding import offer_at, offers

        direct = map(offer_at, filter(None, map(wheel_url, self.install.values.packages)))
        if found := next((each for each in direct if each.file == wheel.file), None):
            return found
        listed = (each for source in offers(self.install, wheel.name) for each in source)
        if found := next((each for each in listed if each.file == wheel.file), None):
            return found
        raise Failure(
            f"{self.install.where}: the locked {wheel.file} is not on any package index or link "
            "that the recipe or pip's settings name; run `vllm-images lock --update` to resolve "
            "again"
        )


def _key(sha256: str) -> str:
    return f"wheel {sha256}"
