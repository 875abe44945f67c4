"""Tell what the script changed from what an installer did for it."""

import os
import stat
from typing import NamedTuple

from ...runtime.locating.distributions import import_name
from ...runtime.locating.live import survey_container
from . import disk
from .protocol import ChangedFile, ScriptOutcome, ScriptRequest
from .refusals import refused
from .running import Ending


class Look(NamedTuple):
    files: dict[str, disk.Identity]
    distributions: dict[str, disk.Identity]
    records: dict[str, str]  # the text of each distribution's RECORD
    packages: set[str]


def between(
    before: Look, after: Look, ours: set[str], context: str, ending: Ending, request: ScriptRequest
) -> ScriptOutcome:
    new, old = _only_in(after, before), _only_in(before, after)
    installed, uninstalled = _files_of(new, after), _files_of(old, before)
    ignored = ours | installed.keys()
    changed = {p for p in after.files.keys() - ignored if after.files[p] != before.files.get(p)}
    copied = {path for path in after.files if path.startswith(f"{context}/")} - changed
    # A folder that was only dropped beside the packages is nothing that a patch could change.
    brought = {part for path in installed for part in path.split("/")}
    site = survey_container(after.packages & (before.packages | brought))

    def entries(paths: set[str]) -> dict[str, ChangedFile]:
        return {
            path: ChangedFile(
                size=os.path.getsize(path),
                is_program=bool(os.stat(path).st_mode & stat.S_IXUSR),
                is_open=path in ending.open_files,
            )
            for path in sorted(paths)
            if os.path.isfile(path)
        }

    kept = (path for path in installed.keys() - ours if not path.endswith(".pyc"))
    return ScriptOutcome(
        roots={name: root for name, root in site.roots.items() if root},
        installed=[disk.describe(info) for info in new],
        removed=sorted(set(map(_name, old)) - set(map(_name, new))),
        edited=sorted(path for path in kept if not disk.is_as_installed(path, installed[path])),
        changed=entries(changed),
        refused=refused(changed, before.files, site, request),
        deleted=sorted(before.files.keys() - after.files.keys() - ignored - uninstalled.keys()),
        copied=entries(copied),
        linked=sorted(filter(os.path.islink, changed)),
        links={
            p: os.path.realpath(p) for p, each in after.files.items() if stat.S_ISLNK(each.mode)
        },
    )


def _only_in(one: Look, other: Look) -> list[str]:
    held = one.distributions.items()
    return sorted(info for info, identity in held if other.distributions.get(info) != identity)


def _files_of(infos: list[str], look: Look) -> dict[str, str]:
    listed = (disk.recorded_files(info, look.records[info]) for info in infos)
    return {path: digest for files in listed for path, digest in files.items()}


def _name(info: str) -> str:
    return import_name(os.path.basename(info).partition("-")[0])
