"""List the wheels that a recipe's sources offer, in the order in which they are trusted."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from vllm_images.plan.install import PlannedInstall
from vllm_images.runtime.patching.install import file_in
from vllm_images.sources import index


class WheelSource(NamedTuple):
    address: str | Path
    is_flat: bool = False  # it is one page or folder of files, not a page for each project


class Offer(NamedTuple):
    file: str
    address: str | Path
    sha256: str = ""  # if its source says
    is_yanked: bool = False


def origins(install: PlannedInstall) -> list[WheelSource]:
    """Return the sources. A package comes only from the first that has it, so the main is last."""
    values, (main, *extras) = install.values, index.usual_indexes()
    usual = [*extras, main]
    links = [WheelSource(install.folders.get(each, each), True) for each in values.find_links]
    indexes = [*values.extra_indexes, *([values.index] if values.index else usual)]
    return [*links, *map(WheelSource, indexes)]


def with_login(url: str) -> str:
    """Add the login that pip's settings have for this host, as a recipe may hold none."""
    parts = urlsplit(url)
    for known in map(urlsplit, index.usual_indexes()):
        if (known.scheme, known.netloc.rpartition("@")[2]) == (parts.scheme, parts.netloc):
            return parts._replace(netloc=known.netloc).geturl()
    return url


def offers(install: PlannedInstall, project: str) -> Iterator[list[Offer]]:
    """Yield each source's wheels of a project. A source is asked only when its turn comes."""
    *first, main = origins(install)
    for origin in (*first, main):
        files = _files(origin, project, origin is main)
        yield [each for each in files if project_of(each.file) == project]


def project_of(file: str) -> str | None:
    with suppress(InvalidWheelFilename, InvalidVersion):
        return parse_wheel_filename(file)[0]
    return None


def offer_at(url: str) -> Offer:
    address, _, fragment = url.partition("#")
    return Offer(file_in(address), address, fragment.partition("sha256=")[2][:64].lower())


def _files(origin: WheelSource, project: str, is_main: bool) -> list[Offer]:
    if isinstance(url := origin.address, Path):
        return [Offer(each.name, each) for each in sorted(url.iterdir())]
    if origin.is_flat:
        return list(map(offer_at, index.links_on(url)))
    # Going on after a 403 is safe, as uv has chosen the version or the lock has the hash.
    listed = index.project_files(url, project, may_deny=not is_main)
    return [Offer(e.filename, e.url, e.digests.get("sha256", ""), e.is_yanked) for e in listed]
