"""List the distributions that a base has, and read what they require."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.message import Message
from posixpath import join, split

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from vllm_images.runtime.locating.distributions import Distribution, found_in, import_name
from vllm_images.runtime.locating.filesystem import Filesystem, read_text
from vllm_images.runtime.patching.installed import Installed


def installed(tree: Installed) -> dict[str, Distribution]:
    """Return the distributions that Python would find, by normalised name. No file is read."""
    found: dict[str, Distribution] = {}
    for each in found_in(tree.filesystem, map(tree.filesystem.realpath, tree.site.directories)):
        found.setdefault(import_name(each.name), each)
    return found


def files_of(distribution: Distribution, filesystem: Filesystem) -> set[str]:
    """Return what its RECORD lists. A link stands for itself, and not for what it leads to."""
    listed = distribution.recorded(read_text(filesystem, distribution.record_path))
    real = functools.cache(filesystem.realpath)
    return {join(real(folder), name) for folder, name in map(split, listed)}


def requirements(metadata: Message) -> Iterator[Requirement]:
    for text in metadata.get_all("Requires-Dist", []):
        with suppress(InvalidRequirement):
            yield Requirement(text)


def applies(wanted: Requirement, markers: Mapping[str, str]) -> bool:
    with suppress(UndefinedComparison, UndefinedEnvironmentName):
        return wanted.marker is None or wanted.marker.evaluate(dict(markers))
    return False


def fits(wanted: Requirement, version: str | None) -> bool:
    parsed = parse_version(version or "")
    return parsed is not None and wanted.specifier.contains(parsed, prereleases=True)


def parse_version(text: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(text)
    return None
