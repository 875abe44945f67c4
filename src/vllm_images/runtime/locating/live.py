"""Survey this container's own disk by asking its real interpreter."""

import json
import os
import subprocess
from collections.abc import Iterable

from .filesystem import Disk
from .interpreter import ImportPaths, home_of
from .survey import LocateError, Site, survey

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


def survey_container(packages: Iterable[str]) -> Site:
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
    return site
