"""/opt/vllm-images/serve works out the command, and then becomes it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` costs a millisecond for its enums
import json
import os

from .. import PLUGIN_PREFIX
from . import caches, endpoint, environment, profiles, revisions
from .arguments import Arguments, names_program, overrides
from .argv import NO_MODEL, UsageError
from .environment import note
from .overrides import Command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_HERE = __file__.rsplit("/", 3)[0]  # the folder of the programs, wherever it is


def main(arguments: list[str]) -> int:
    # As PID 1 this process would otherwise ignore a `docker stop` that comes before the exec.
    _signal.signal(_signal.SIGTERM, lambda number, _: os._exit(128 + number))
    image, record = read_json("image.json"), read_json("record.json")
    try:
        scripts = list(dict.fromkeys([*record.get("source", []), *image["source"]]))
        env, has_server = dict(os.environ), image["model"] is not None
        given = Arguments(arguments, has_server, lambda word: environment.which(word, env))
        arguments, print_only = given.words, given.only_prints
        baked, image = image, _with_profile(image, given.profile, env)
        kept = None if print_only else caches.make_folder(env, baked, record, _rank(arguments))
        env = environment.prepare(env, scripts, plugins(image, record), kept)
        if kept:
            caches.point_at(kept, env)
        # The scripts may have changed PATH.
        if names_program(arguments, has_server, lambda word: environment.which(word, env)):
            command = arguments
        elif has_server:
            command = _server(image, overrides(arguments), env, print_only)
        else:
            command = [*image["command"], *arguments]
        if print_only:
            print(json.dumps(command))
            return 0
        if command is not arguments or os.path.basename(command[0]) == "vllm":  # not for a shell
            _mind_other_copies(env, record)
        if command is not arguments:  # a shell may call this launcher again, and needs it then
            env.pop(caches.IMAGE_ID, None)
        for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and exec would pass that on
            _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
        program = environment.which(command[0], env)
        if program is None:
            note(f"{command[0]} is not on PATH")
            return 127
        os.execve(program, command, env)
    except (UsageError, OSError) as error:
        note(str(error))
        return 2


def read_json(name: str, folder: str = _HERE) -> dict[str, Any]:
    with open(os.path.join(folder, name), encoding="utf-8") as file:
        return dict(json.loads(file.read()))


def plugins(image: Mapping[str, Any], record: Mapping[str, Any]) -> list[str]:
    """Return the plugin patches of this image, and of the images that it is built on."""
    packages = (path.removesuffix("/plugin.py") for path in record["files"])
    applied = [name for name in packages if name.startswith(PLUGIN_PREFIX) and "/" not in name]
    return list(dict.fromkeys([*image["plugins"], *applied]))


def _with_profile(image: dict[str, Any], name: str | None, env: dict[str, str]) -> dict[str, Any]:
    chosen = profiles.with_profile(image, name)
    for variable in profiles.set_variables(image, name, env):
        note(
            f"{variable} was set for this container, so that value is used and not the one in "
            f"the profile {name}"
        )
    return chosen


def _rank(arguments: list[str]) -> str:
    words = [part.replace("_", "-") for each in arguments for part in each.split("=", 1)]
    given = [words[at] for at in range(1, len(words)) if words[at - 1] == "--node-rank"]
    return given[-1] if given and given[-1].isdecimal() else "0"


def _server(
    image: Mapping[str, Any], arguments: list[str], env: Mapping[str, str], print_only: bool
) -> list[str]:
    command = Command(image["model"], image["flags"], arguments, _config_file)
    command.pin(revisions.usable(image.get("commits", {}), env))
    if not print_only:
        asks_for_help = any(each.startswith(("-h", "--help")) for each in arguments)
        if not (command.model or "model" in command.from_file or asks_for_help):
            raise UsageError(NO_MODEL)
        environment.warn_of_small_shm(command.flags)
        endpoint.save(command.flags, command.from_file)
        note("starting " + json.dumps(command.argv(hide_secrets=True)))
    return command.argv()


def _mind_other_copies(env: Mapping[str, str], record: Mapping[str, Any]) -> None:
    """Whoever starts the container may choose another copy; the image's own scripts may not."""
    for change in environment.replaced(record):
        note(f"warning: {change}")
    for shadow in environment.shadows(env, record):
        if shadow not in environment.shadows(os.environ, record):
            raise UsageError(f"after serve.source, {shadow}; set it in the recipe's env instead")
        note(f"warning: {shadow}")


def _config_file(path: str) -> Mapping[str, Any]:
    from .configfile import ConfigFile

    return ConfigFile(path)
