"""Decide whether a recipe's `files` may go where it puts them."""

import re
from collections.abc import Collection, Mapping
from posixpath import basename, dirname, join

from .. import IMAGE_DIR
from ..locating.filesystem import Filesystem
from ..locating.survey import Site
from .install import PROTECTED
from .judge import content_hash
from .model import Addition, Record

STAGED = f"{IMAGE_DIR}/files"  # where the Dockerfile leaves them for `apply`
LIST = "list.json"
_ENGINES = ("/proc", "/sys", "/dev", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
_SITE = re.compile(r".*?/(site|dist)-packages(?=/)")
_INSTALLED = re.compile(
    rf"/(site|dist)-packages/(({'|'.join(PROTECTED)})[/.]|[^/]*-info/)"
    r"|/lib(64)?/python3[\d.t]*/(?!(site|dist)-packages/)"
)
_AT_START = re.compile(r"-packages/[^/]*\.pth$|/(site|user)customize(/__init__)?\.py$")
_IS_A_PATCH = "use a patch to change it"


def forbidden(path: str) -> str:
    """Say why no image may have a file of `files` at this path. Nothing means that one may."""
    if _INSTALLED.search(path):
        return f"is inside an installed package; {_IS_A_PATCH}"
    if _is_under(path, [IMAGE_DIR]) or _is_under(IMAGE_DIR, [path]):
        return f"would overwrite {IMAGE_DIR}, which holds the launcher"
    return "is provided by the engine at each start" if _is_under(path, _ENGINES) else ""


def runs_at_start(path: str) -> bool:
    """Tell whether Python would run this file before any import, and so it may redirect one."""
    return _AT_START.search(path) is not None


def misplaced(
    additions: Mapping[str, Addition],
    filesystem: Filesystem,
    site: Site,
    env: Mapping[str, str],
    earlier: Record | None,
    volumes: Collection[str] = (),
) -> dict[str, str]:
    """Return the reason for each file that may not go into this base."""
    ours = set(map(filesystem.realpath, earlier.get("added", {}) if earlier else ()))
    commands = [filesystem.realpath(each) for each in (site.command, site.python) if each]
    seen: dict[str, str] = {}
    reasons = {}
    for path, addition in additions.items():
        real = filesystem.realpath(path)
        is_on_path = dirname(path) in env.get("PATH", "").split(":")
        if real in commands or (is_on_path and basename(path) in ("vllm", "python3")):
            reason = "would take the place of the program that serves the patched vLLM"
        elif _is_under(real, volumes):
            reason = "is inside a VOLUME of the base, which would hide or drop it"
        elif (other := seen.setdefault(real, path)) != path:
            reason = f"is the same file as {other}"
        else:
            reason = forbidden(real) or _in_package(real, filesystem, site, ours)
            reason = reason or _in_the_way(real, addition, filesystem)
        if reason:
            reasons[path] = reason if real == path else f"(that is, {real}) {reason}"
    return reasons


def _in_package(path: str, filesystem: Filesystem, site: Site, ours: Collection[str]) -> str:
    for name, root in site.roots.items():
        if root and _is_under(path, [root]):
            return f"is inside the installed package {name}; {_IS_A_PATCH}"
    shared = _SITE.match(path)  # of any Python, and not only of the one that serves
    folders = site.directories
    if shared:  # sys.path may also have a folder above it, such as the standard library's
        folders = [*(each for each in folders if _is_under(each, [shared[0]])), shared[0]]
    for folder in folders:
        if _is_under(path, [folder]) and path != folder:
            top = path[len(folder) :].lstrip("/").partition("/")[0]
            name, there = top.partition(".")[0], join(folder, top)
            if site.roots.get(name):
                return f"could be imported in place of the installed package {name}"
            is_taken = filesystem.is_file(join(there, "__init__.py"))
            if shared:  # where every folder and module is some package's
                is_taken = filesystem.is_dir(there) or filesystem.is_file(
                    join(folder, f"{name}.py")
                )
            if is_taken and not any(_is_under(each, [there]) for each in ours):
                return f"is inside the installed package {name}; {_IS_A_PATCH}"
    return ""


def _in_the_way(path: str, addition: Addition, filesystem: Filesystem) -> str:
    if filesystem.is_dir(path):
        return "is a folder in the base; end the path with / to put the file into it"
    if filesystem.is_file(path):
        is_welcome = (
            addition["overwrite"] or content_hash(filesystem.read(path)) == addition["sha256"]
        )
        return (
            ""
            if is_welcome
            else "exists in the base; to replace it, write {from: ..., overwrite: true}"
        )
    while (path := dirname(path)) != "/":
        if filesystem.is_file(path):
            return f"cannot be made, as {path} is a file in the base"
    return ""


def _is_under(path: str, folders: Collection[str]) -> bool:
    return any(f"{path}/".startswith(f"{each.rstrip('/')}/") for each in folders)
