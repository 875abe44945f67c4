"""Ask the rules of `files` about what the script wrote, while the base's own files are known."""

import dataclasses
import stat
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from ...runtime.locating.filesystem import Disk
from ...runtime.locating.survey import Site
from ...runtime.patching.adding import misplaced
from ...runtime.patching.model import Addition
from ...runtime.patching.record import read_record
from .disk import Identity
from .protocol import ScriptRequest


class _Before(Disk):
    """This tells which files and folders there were before the script ran."""

    def __init__(self, files: Mapping[str, Identity]) -> None:
        self._files = files
        folders = {path.rpartition("/")[0] for path in files}
        self._folders = folders.union(*(map(str, PurePosixPath(p).parents) for p in folders))

    def is_file(self, path: str) -> bool:
        return path in self._files

    def is_dir(self, path: str) -> bool:
        return path in self._folders

    def realpath(self, path: str) -> str:
        return path  # a snapshot follows no link


def refused(
    paths: Iterable[str], before: Mapping[str, Identity], site: Site, request: ScriptRequest
) -> dict[str, str]:
    """Return the reason for each path at which `files` could not put what the script did."""
    additions = dict.fromkeys(paths, Addition(sha256="", size=0, mode=0, overwrite=True))
    site = dataclasses.replace(site, roots={"vllm": site.roots.get("vllm")})
    reasons = misplaced(
        additions, _Before(before), site, request["env"], read_record(Disk()), request["volumes"]
    )
    links = (path for path in additions if path in before and stat.S_ISLNK(before[path].mode))
    cause = "is a link in the base, so `files` would replace the file that it leads to"
    return dict.fromkeys(links, cause) | reasons
