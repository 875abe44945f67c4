"""Look at the container's files and distributions, before the script and after it."""

import base64
import contextlib
import glob
import hashlib
import json
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from ...runtime.locating.distributions import Distribution, found_in
from ...runtime.locating.filesystem import Disk, read_text
from .protocol import (
    AS_INSTALLED,
    EVENTS,
    EXITS,
    HOME,
    Call,
    Exit,
    InstalledPackage,
    RecordedServer,
)

_SKIPPED = ("/proc", "/sys", "/dev", HOME)


class Identity(NamedTuple):
    mode: int
    size: int
    changed_at: int


def snapshot() -> dict[str, Identity]:
    """Return every file and link, less bytecode."""
    found, folders = {}, ["/"]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    found[entry.path] = _identity(entry.path)
                elif entry.name != "__pycache__" and entry.path not in _SKIPPED:
                    folders.append(entry.path)
    kinds = (stat.S_IFREG, stat.S_IFLNK)
    return {path: each for path, each in found.items() if stat.S_IFMT(each.mode) in kinds}


def distributions(sites: Iterable[str]) -> dict[str, Identity]:
    """Return each distribution's .dist-info folder, with what changes if it is installed again."""
    found = (each for each in found_in(Disk(), sites) if os.path.exists(each.record_path))
    return {each.info: _identity(each.record_path) for each in found}


def recorded_files(info: str, record: str | None = None) -> dict[str, str]:
    """Return the files of a distribution, each with the hash that it was installed with."""
    found = Distribution.at(info)
    listed = found.recorded(record or read_text(Disk(), found.record_path))
    return {os.path.normpath(path): recorded for path, recorded in listed.items()}


def is_as_installed(path: str, recorded: str) -> bool:
    """Compare a file with the copy that was kept of it, or else with its recorded hash."""
    if os.path.isfile(AS_INSTALLED + path):
        return Disk().read(path) == Disk().read(AS_INSTALLED + path)
    algorithm, _, wanted = recorded.partition("=")
    if not (wanted and os.path.isfile(path)):
        return not wanted
    digest = hashlib.new(algorithm)
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return wanted.rstrip("=") in (encoded, digest.hexdigest())


def describe(info: str) -> InstalledPackage:
    name, version, _ = found = Distribution.at(info)
    fields = found.metadata(Disk())
    origin = read_text(Disk(), f"{info}/direct_url.json")
    return InstalledPackage(
        name=fields.get("Name", name), version=fields.get("Version", version), origin=origin
    )


def calls() -> list[Call]:
    return [json.loads(line) for line in read_text(Disk(), f"{EVENTS}/calls").splitlines()]


def servers() -> list[RecordedServer]:
    """Return the recorded servers in the order in which they were started."""
    return [json.loads(read_text(Disk(), path)) for path in sorted(glob.glob(f"{EVENTS}/*.server"))]


def _identity(path: str) -> Identity:
    status = os.lstat(path)
    return Identity(status.st_mode, status.st_size, status.st_ctime_ns)


def exits() -> list[Exit] | None:
    if not os.path.exists(EXITS):
        return None
    with open(EXITS) as file:
        return [json.loads(line) for line in file if line.endswith("\n")]
