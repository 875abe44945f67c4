"""List the distributions that a base has, and read what they require."""

import csv
import email.parser
import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.message import Message
from posixpath import dirname, join, split
from typing import NamedTuple

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from vllm_images.runtime.locating.filesystem import Filesystem, read_text
from vllm_images.runtime.locating.survey import import_name
from vllm_images.runtime.patching.installed import Installed

_INFO = re.compile(r"([^-]+)(?:-([^-]+?))?(-py[\d.]+)?\.(dist|egg)-info")


class Distribution(NamedTuple):
    version: str  # empty for a checkout's egg-info, whose name has none
    info: str  # the path of its .dist-info or .egg-info

    @property
    def metadata_path(self) -> str:
        return join(self.info, "METADATA" if self.info.endswith(".dist-info") else "PKG-INFO")

    @property
    def record_path(self) -> str:
        return join(self.info, "RECORD")

    def files(self, filesystem: Filesystem) -> set[str]:
        """Return what its RECORD lists. A link stands for itself, and not for what it leads to."""
        rows = csv.reader(read_text(filesystem, self.record_path).splitlines())
        listed = (split(join(dirname(self.info), row[0])) for row in rows if row)
        real = functools.cache(filesystem.realpath)
        return {join(real(folder), name) for folder, name in listed}

    def metadata(self, filesystem: Filesystem) -> Message:
        return parse_metadata(read_text(filesystem, self.metadata_path))


def installed(tree: Installed) -> dict[str, Distribution]:
    """Return the distributions that Python would find, by normalised name. No file is read."""
    found: dict[str, Distribution] = {}
    for folder in tree.site.directories:
        for info in filter(None, map(_INFO.fullmatch, tree.filesystem.listdir(folder))):
            place = join(tree.filesystem.realpath(folder), info[0])
            found.setdefault(import_name(info[1]), Distribution(info[2] or "", place))
    return found


def parse_metadata(text: str) -> Message:
    return email.parser.HeaderParser().parsestr(text)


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
