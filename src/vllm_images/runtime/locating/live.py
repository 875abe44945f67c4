"""Survey this container's own disk by asking its real interpreter."""

import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from typing import Any

from .filesystem import Disk
from .interpreter import Environment, ImportPaths, home_of
from .shell import UNKNOWN
from .survey import LocateError, Site, serving_python, survey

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
# Each finder is asked for a module in its folder, so no parent package is imported.
_ORIGINS = """
import json, os, sys
found = {}
for name, place in json.loads(sys.argv[1]).items():
    folder = os.path.dirname(place.removesuffix("/__init__.py"))
    for finder in list(sys.meta_path):
        try:
            spec = finder.find_spec(name, [folder])
        except Exception:  # a hook that watches imports may need the parent
            continue
        if spec:
            found[name] = spec.origin
            break
print(json.dumps(found))
"""


def serving_environment() -> dict[str, str]:
    """Build steps run as root, but the base's own user decides which user site serves."""
    env, user = dict(os.environ), os.environ.get("BASE_USER", "")
    if user and env.get("HOME") in ("/", home_of(Disk(), {}, "0")):
        del env["HOME"]
    return {**env, "HOME": home_of(Disk(), env, user), "PWD": os.getcwd()}


def survey_container(packages: Iterable[str]) -> Site:
    env, names = serving_environment(), sorted(packages)
    answered: dict[str, str] = {}

    def ask(python: str, its_env: Environment) -> ImportPaths:
        directories, sites, found = _answer(python, its_env, _QUESTION, names)
        answered.update(found)
        return ImportPaths(directories, sites, found)

    site = survey(Disk(), env, names, ask)
    # An import hook may come before sys.path; the interpreter has the last word.
    site.roots.update({name: os.path.realpath(root) for name, root in answered.items()})
    return site


def origins(places: Mapping[str, str]) -> dict[str, str | None]:
    """Return the file that the serving Python would import for each module that is in a place."""
    _, python, start = serving_python(Disk(), serving_environment())
    return dict(_answer(python, start.env, _ORIGINS, [json.dumps(places)]))


def _answer(python: str, env: Environment, question: str, arguments: list[str]) -> Any:
    known = {name: value for name, value in env.items() if UNKNOWN not in value}
    command = [python, "-B", "-c", question, *arguments]
    answer = subprocess.run(command, env=known, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise LocateError(f"{python} does not start:\n{answer.stderr}")
    return json.loads(answer.stdout.splitlines()[-1])
