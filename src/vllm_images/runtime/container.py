"""The build container's own disk: survey it with its real interpreter, and write to it."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from collections.abc import Iterable

from .filesystem import Disk
from .interpreter import ImportPaths, home_of
from .locate import Installed, LocateError, survey
from .tree import Changes

# find_spec on a top-level name runs import hooks, but none of the package's code.
_QUESTION = """
import sys
sys.path[:] = [folder for folder in sys.path if folder]
import importlib.util, json, site
specs = {name: importlib.util.find_spec(name) for name in sys.argv[1:] if name.isidentifier()}
found = {
    name: list(spec.submodule_search_locations)[0]
    for name, spec in specs.items()
    if spec and spec.origin and spec.submodule_search_locations
}
print(json.dumps([sys.path, site.getsitepackages(), found]))
"""


def serving_environment() -> dict[str, str]:
    """Build steps run as root, but the base's own user decides which user site serves."""
    env, user = dict(os.environ), os.environ.get("BASE_USER", "")
    if user and env.get("HOME") in ("/", home_of(Disk(), {}, "0")):
        del env["HOME"]
    return {**env, "HOME": home_of(Disk(), env, user), "PWD": os.getcwd()}


def installed(packages: Iterable[str]) -> Installed:
    env, names = serving_environment(), sorted(packages)
    answered: dict[str, str] = {}

    def ask(python: str) -> ImportPaths:
        command = [python, "-B", "-c", _QUESTION, *names]
        answer = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        if answer.returncode:
            raise LocateError(f"{python} does not start:\n{answer.stderr}")
        directories, sites, found = json.loads(answer.stdout.splitlines()[-1])
        answered.update(found)
        return ImportPaths(directories, sites, found)

    site = survey(Disk(), env, names, ask)
    # An import hook may come before sys.path; the interpreter has the last word.
    site.roots.update({name: os.path.realpath(root) for name, root in answered.items()})
    return Installed(Disk(), site)


def write_all(writes: Changes) -> None:
    """Stage every file before moving any, so that a full disk changes nothing."""
    staged = {path: f"{path}.vllm-images-new" for path in writes if writes[path] is not None}
    try:
        for path, temporary in staged.items():
            _stage(path, temporary, writes[path] or b"")
        for path in writes:
            if path in staged:
                os.replace(staged[path], path)
            elif os.path.lexists(path):
                os.unlink(path)
    finally:
        for temporary in staged.values():
            with contextlib.suppress(OSError):
                os.unlink(temporary)


def _stage(path: str, temporary: str, content: bytes) -> None:
    folder = os.path.dirname(path)
    _make_folder(folder)
    with open(temporary, "wb") as file:
        file.write(content)
    exists = os.path.exists(path)
    like = os.stat(path if exists else folder)
    _own(temporary, like, like.st_mode & 0o7777 if exists else 0o644)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        _make_folder(parent)
        os.mkdir(folder)
        _own(folder, os.stat(parent), 0o755)


def _own(path: str, like: os.stat_result, mode: int) -> None:
    if os.geteuid() == 0:
        os.chown(path, like.st_uid, like.st_gid)
    os.chmod(path, mode)
