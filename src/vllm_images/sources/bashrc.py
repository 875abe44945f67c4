"""Find what a base sets up only for a shell, which a server that the launcher starts never gets."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from posixpath import join

from vllm_images.runtime.locating.filesystem import Filesystem, read_text
from vllm_images.runtime.serving.environment import MORE_LIBRARIES

Settings = dict[str, list[str]]  # by file: the names of variables, and the paths of scripts

# A distribution's own lines are indented under conditions; those that a Dockerfile adds are not.
_SETS = re.compile(r"(?m)^(export +)?([A-Za-z_]\w*)=(.*)")
_SOURCES = re.compile(r"""(?m)^(?:source|\.) +["']?([/~$][^\s"';]*)""")
_FOR_A_TERMINAL = re.compile(r"PS\d|PROMPT_\w+|HIST\w+|LS_\w+|\w+_COLORS|TERM|EDITOR|PAGER|LESS\w*")


def shell_settings(filesystem: Filesystem, env: Mapping[str, str]) -> Settings:
    found = {}
    for path in ("/etc/bash.bashrc", join(env["HOME"], ".bashrc")):
        text = read_text(filesystem, path) if filesystem.is_file(path) else ""
        names = [
            name
            for exports, name, value in _SETS.findall(text)
            if (exports or name in env) and value.strip("\"' ") != env.get(name)
            if not _FOR_A_TERMINAL.fullmatch(name)
        ]
        scripts = [each for each in _SOURCES.findall(text) if "completion" not in each]
        if names or scripts:
            found[path] = list(dict.fromkeys([*names, *scripts]))
    return found


def hints(settings: Settings, env: Mapping[str, str], scripts: Sequence[str]) -> list[str]:
    """Name each of those that the recipe's variables and scripts do not take up."""
    taken = {*env, *(["LD_LIBRARY_PATH"] if MORE_LIBRARIES in env else [])}
    found = []
    for path, things in settings.items():
        taken |= {each for pattern in scripts for each in fnmatch.filter(things, pattern)}
        if path not in scripts and (lost := [each for each in things if each not in taken]):
            more = f"; {MORE_LIBRARIES} adds to that path" if "LD_LIBRARY_PATH" in lost else ""
            found.append(
                f"the base's {path} sets up {', '.join(lost)}, but only an interactive shell "
                "reads it; put what "
                f"the server needs under `env` or `serve.source`{more}"
            )
    return found
