"""Set the container up, run the script, and write down what it did."""

import json
import os
import shutil
import sys

from ...runtime.locating.filesystem import Disk, read_text
from ...runtime.locating.interpreter import DEFAULT_PATH, home_of, import_paths, programs
from ...runtime.locating.survey import LocateError, serving_python
from . import changes, disk, placing, running
from .protocol import (
    CONTEXT,
    EVENTS,
    HOSTNAME,
    OUTCOME,
    REQUEST,
    STATE,
    ScriptOutcome,
    ScriptRequest,
    State,
)


def main(_: list[str]) -> None:
    with open(REQUEST) as file:
        request: ScriptRequest = json.load(file)
    try:
        outcome = _capture(request)
    except (LocateError, OSError) as error:
        outcome = ScriptOutcome(problem=str(error))
    with open(OUTCOME, "w") as file:
        json.dump(outcome, file)


def _capture(request: ScriptRequest) -> ScriptOutcome:
    # Not os.environ, to which an engine adds variables of its own and its host's proxies.
    home = home_of(Disk(), request["env"], request["user"])
    env = {"PATH": DEFAULT_PATH, "HOME": home, "HOSTNAME": HOSTNAME, **request["env"]}
    os.environ.clear()
    os.environ.update(env)
    python = serving_python(Disk(), env)[1]
    bash = next(iter(programs(Disk(), env, "bash")), None)
    program = python if request["script"].endswith(".py") else bash
    if program is None:
        return ScriptOutcome(problem="the base has no bash")

    context = _move_context(request)
    sites = _sites(env, python)
    pipe = os.pipe()
    places = placing.stand_in_places(env, request["answers"])
    state = State(python=sys.executable, log=os.fstat(pipe[1]).st_ino, sites=sites, programs=places)
    with open(STATE, "w") as file:
        json.dump(state, file)
    os.mkdir(EVENTS)
    os.chmod(EVENTS, 0o777)
    placing.place_hook(env, python)
    placing.place_stand_ins(places, sys.executable)

    before = _look(env, python, sites)
    command = placing.stand_in_command(sys.executable, "tracing")
    command += [program, f"{context}/{request['script']}", *request["arguments"]]
    if not request["expects_server"]:  # as the launchers of spark-vllm-docker set it for a mod
        env["WORKSPACE_DIR"] = request["workdir"]
    folder, start_env = os.path.normpath(f"{context}/{request['folder']}"), env | request["given"]
    ending = running.run(
        command, folder, start_env, pipe, request["timeout"], request["expects_server"]
    )
    placing.remove_stand_ins(places)
    outcome = ScriptOutcome(
        code=ending.code,
        timed_out=ending.timed_out,
        log=ending.log,
        left_running=ending.left_running,
        context=context,
        start_env=start_env,
        sites=sites,
        servers=disk.servers(),
        calls=disk.calls(),
        exits=disk.exits(),
    )
    ours = {*places, *map(placing.set_aside, places)}
    after = _look(env, python, sites)
    return outcome | changes.between(before, after, ours, context, ending, request)


def _look(env: dict[str, str], python: str, sites: list[str]) -> changes.Look:
    paths = import_paths(Disk(), env, python)
    names = {*paths.hooked, *(name for each in paths.directories for name in Disk().listdir(each))}
    packages = set(filter(str.isidentifier, names)) - {"__pycache__"}
    distributions = disk.distributions(sites)
    records = {info: read_text(Disk(), f"{info}/RECORD") for info in distributions}
    return changes.Look(disk.snapshot(), distributions, records, packages)


def _move_context(request: ScriptRequest) -> str:
    for name, size in request["hollow"].items():
        os.truncate(f"{CONTEXT}/{name}", size)
    for place in request["places"]:
        if not os.path.lexists(place) or (os.path.isdir(place) and not os.listdir(place)):
            os.makedirs(place, exist_ok=True)
            for name in os.listdir(CONTEXT):
                shutil.move(f"{CONTEXT}/{name}", place)
            return os.path.realpath(place)
    raise OSError(
        "cannot copy the script into the container, as the base already uses "
        f"{' or '.join(request['places'])}"
    )


def _sites(env: dict[str, str], python: str) -> list[str]:
    """Return the folders that an installer may write to, though some do not exist yet."""
    paths = import_paths(Disk(), env, python)
    base = env.get("PYTHONUSERBASE") or f"{env['HOME']}/.local"
    user = f"{base}/lib/{os.path.basename(paths.stdlib)}/site-packages"
    return list(dict.fromkeys(map(os.path.realpath, [*paths.sites, user])))
