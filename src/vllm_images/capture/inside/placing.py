"""Put the recorder and the stand-ins where the script will meet them."""

import os
import sys
from collections.abc import Iterable, Mapping

from ...accelerators import ACCELERATORS, Accelerator
from ...runtime.locating.filesystem import Disk
from ...runtime.locating.interpreter import import_paths, programs
from .protocol import EVENTS, HOME

ACCELERATOR_TOOLS = [tool for each in ACCELERATORS.values() for tool in each.tools]
MODEL_TOOLS = ("hf", "huggingface-cli", "modelscope", "s5cmd")
WEB_TOOLS = ("curl", "wget")
PATCH_TOOLS = ("patch", "git")
_HOOK = "00-vllm-images-capture.pth"


def stand_in_command(python: str, module: str = "stand_ins") -> list[str]:
    code = f"import sys; sys.path.insert(0, {HOME!r}); import {__package__}.{module} as s; s.main()"
    return [python, "-ISBc", code]


def place_hook(env: Mapping[str, str], serving: str) -> None:
    hook = os.path.join(os.path.dirname(__file__), "hook.py")
    call = f"\nstart({EVENTS!r}, {stand_in_command(sys.executable)!r})"
    line = f"import os; exec((f := open({hook!r})).read() + (f.close() or {call!r}), {{}})\n"
    pythons = {serving, *programs(Disk(), env, "python3"), *programs(Disk(), env, "python")}
    for python in pythons:
        sites = import_paths(Disk(), env, python).sites
        for site in [each for each in sites if os.path.isdir(each)][:1] or sites[:1]:
            os.makedirs(site, exist_ok=True)
            with open(os.path.join(site, _HOOK), "w") as file:
                file.write(line)


def stand_in_places(env: Mapping[str, str], answered: Iterable[str]) -> dict[str, str]:
    """Return the paths that get a stand-in, each with the name that it answers to."""
    # Scripts choose a branch by which tool exists, so another vendor's must not appear.
    toolkits = _toolkits(env)
    tools = [tool for each in toolkits.values() for tool in each.tools] or ACCELERATOR_TOOLS
    wanted = [*tools, *MODEL_TOOLS, *WEB_TOOLS, *answered]
    folders = [each for each in env["PATH"].split(":") if each[:1] == "/" and os.path.isdir(each)]
    usual = "/usr/bin" if "/usr/bin" in folders else folders[-1]
    places = {}
    for name in {*wanted, "uv", *PATCH_TOOLS, *ACCELERATOR_TOOLS}:
        own = filter(os.path.exists, (f"{each}/bin/{name}" for each in toolkits))
        found = [*programs(Disk(), env, name), *own]
        for path in found or [f"{usual}/{name}"] * (name in wanted):
            places[_real_folder(path)] = name
    for path in programs(Disk(), env, "vllm"):
        if not _starts_hook(Disk().script(path).partition("\n")[0]):
            places[_real_folder(path)] = "vllm"
    return places


def _toolkits(env: Mapping[str, str]) -> dict[str, Accelerator]:
    """Return them by folder. CUDA_HOME may name ROCm's, so the first claim to one wins."""
    found: dict[str, Accelerator] = {}
    for each in ACCELERATORS.values():
        named = [*each.toolkits, *(env.get(name, "") for name in each.homes)]
        for folder in filter(os.path.isdir, named):
            found.setdefault(os.path.realpath(folder), each)
    return found


def place_stand_ins(places: Mapping[str, str], python: str) -> None:
    """Put each in its place, unless it is still there. An installer may have overwritten it."""
    for path, name in places.items():
        code = stand_in_command(python)[-1].replace("s.main()", f"s.main({name!r}, {path!r})")
        content = f"#!{python} -ISB\n{code}\n".encode()
        if not (os.path.isfile(path) and Disk().script(path).encode() == content):
            if os.path.lexists(path):
                os.replace(path, set_aside(path))
            with open(path, "wb") as file:
                file.write(content)
            os.chmod(path, 0o755)


def remove_stand_ins(places: Iterable[str]) -> None:
    for path in places:
        if os.path.lexists(set_aside(path)):
            os.replace(set_aside(path), path)
        elif os.path.lexists(path):
            os.remove(path)


def set_aside(path: str) -> str:
    """Return the place of the real program, which stays in its folder to find its libraries."""
    return os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.real")


def _starts_hook(shebang: str) -> bool:
    last = shebang.strip().rpartition(" ")[2]
    return os.path.basename(last).startswith("python")


def _real_folder(path: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
