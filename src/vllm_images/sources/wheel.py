"""Read a wheel's files, from this disk or from the cache."""

import functools
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TypedDict

from vllm_images.errors import BadInput
from vllm_images.runtime.locating.distributions import Plugins, import_name, plugins_in
from vllm_images.runtime.patching.tree import to_text
from vllm_images.sources import Source
from vllm_images.sources.browsing import Browsable

MAX_MEMBERS = 200_000
MAX_MEMBER_BYTES = 16 << 20


class Listed(TypedDict):
    """An index says this of a wheel."""

    version: str
    file: str
    url: str
    sha256: str
    yanked: bool


class Wheel(Browsable):
    def __init__(
        self,
        names: Iterable[str],
        read_member: Callable[[str], bytes],
        prefetch: Callable[[Collection[str]], None] = lambda names: None,
    ) -> None:
        self._prefetch = prefetch
        self.names = frozenset(names)
        self.read_member = read_member
        self.tops = {name.partition("/")[0] for name in self.names if "/" in name}
        infos = (re.fullmatch(r"([^-]+)-(.+)\.dist-info", top) for top in self.tops)
        self.infos = {import_name(info[1]): info for info in infos if info}

    def read(self, path: str) -> bytes | None:
        return self.read_member(path) if path in self.names else None

    def prefetch(self, paths: Collection[str]) -> None:
        self._prefetch(self.names.intersection(paths))

    def has_package(self, name: str) -> bool | None:
        return True if name in self.tops or name in self.names else None

    def version(self, distribution: str) -> str | None:
        return self.infos[distribution][2] if distribution in self.infos else None

    def names_in(self, folder: str) -> set[str]:
        return self._folders.get(folder, set())

    @functools.cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = {}
        for path in self.names:
            while "/" in path:
                path, _, name = path.rpartition("/")
                is_known = path in folders
                folders.setdefault(path, set()).add(name)
                if is_known:
                    break
        return folders

    def plugins(self) -> Plugins:
        others = sorted(info[0] for name, info in self.infos.items() if name != "vllm")
        declared = (self.read(f"{info}/entry_points.txt") or b"" for info in others)
        return plugins_in(map(to_text, declared))


def open_wheel(label: str, path: Path) -> Source:
    archive = open_zip(label, path)
    wheel = Wheel(member_names(label, archive), lambda name: read_member(label, archive, name))
    return Source(label, wheel, wheel.plugins())


def open_zip(label: str, path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BadInput(
            f"{label} is not a valid wheel ({error}); build or download it again"
        ) from None


def member_names(label: str, archive: zipfile.ZipFile) -> list[str]:
    if len(archive.filelist) > MAX_MEMBERS:
        raise BadInput(f"{label} has more than the limit of {MAX_MEMBERS} entries")
    return archive.namelist()


def read_member(label: str, archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MAX_MEMBER_BYTES:
        raise BadInput(
            f"{label}: the file {name} in it is over the limit of {MAX_MEMBER_BYTES >> 20} MB, "
            "so this wheel cannot be used"
        )
    try:
        with archive.open(name) as member:
            return member.read(MAX_MEMBER_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise BadInput(f"{label}: {name} is damaged: {error}") from None
