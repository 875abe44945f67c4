"""Read which distributions are installed, and what each says of itself."""

import re
from collections.abc import Iterable, Iterator
from posixpath import dirname, join
from typing import TYPE_CHECKING, NamedTuple

from .filesystem import Filesystem, read_text

if TYPE_CHECKING:
    from email.message import Message

# Each package that extends vLLM, with its entry points as GROUP NAME=MODULE:FUNCTION.
Plugins = dict[str, list[str]]
_INFO = re.compile(r"([^-]+)(?:-([^-]+?))?(-py[\d.]+)?\.(dist|egg)-info")


class Distribution(NamedTuple):
    name: str  # as its folder spells it
    version: str  # empty for a checkout's egg-info, whose name has none
    info: str  # the path of its .dist-info or .egg-info

    @classmethod
    def at(cls, info: str) -> "Distribution":
        folder = info.rpartition("/")[2]
        named = _INFO.fullmatch(folder)
        return cls(named[1], named[2] or "", info) if named else cls(folder, "", info)

    @property
    def metadata_path(self) -> str:
        return join(self.info, "METADATA" if self.info.endswith(".dist-info") else "PKG-INFO")

    @property
    def record_path(self) -> str:
        return join(self.info, "RECORD")

    def metadata(self, filesystem: Filesystem) -> "Message":
        return parse_metadata(read_text(filesystem, self.metadata_path))

    def recorded(self, record: str) -> dict[str, str]:
        """Return the paths in the text of its RECORD, each with its hash."""
        import csv

        rows = filter(None, csv.reader(record.splitlines()))
        return {join(dirname(self.info), row[0]): "".join(row[1:2]) for row in rows}


def found_in(filesystem: Filesystem, folders: Iterable[str]) -> Iterator[Distribution]:
    """Yield the distributions in the order in which Python finds them. No file is read."""
    for folder in folders:
        for entry in filesystem.listdir(folder):
            if entry.endswith((".dist-info", ".egg-info")):
                yield Distribution.at(join(folder, entry))


def versions_and_plugins(
    filesystem: Filesystem, folders: Iterable[str]
) -> tuple[dict[str, str], Plugins]:
    """Return the installed versions by normalised name, and the packages that are vLLM plugins."""
    versions: dict[str, str] = {}
    declared = []
    for each in found_in(filesystem, folders):
        if each.version:
            versions.setdefault(import_name(each.name), each.version)
        declared.append(read_text(filesystem, join(each.info, "entry_points.txt")))
    return versions, plugins_in(declared)


def parse_metadata(text: str) -> "Message":
    import email.parser  # slow to import, and most commands read no metadata

    return email.parser.HeaderParser().parsestr(text)


def plugins_in(entry_points: Iterable[str]) -> Plugins:
    """Read the texts of some entry_points.txt files."""
    plugins: Plugins = {}
    for group, lines in re.findall(
        r"(?ms)^\[(vllm\.\w+)\](.*?)(?=^\[|\Z)", "\n".join(entry_points)
    ):
        for name, package, rest in re.findall(r"(?m)^ *([^#=\s]+) *= *(\w+)([\w.: ]*)", lines):
            if package != "vllm":
                entry = f"{group} {name}={package}{rest.replace(' ', '')}"
                plugins.setdefault(package, []).append(entry)
    return dict(sorted(plugins.items()))


def import_name(distribution: str) -> str:
    return distribution.lower().replace("-", "_").replace(".", "_")
