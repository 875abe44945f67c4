"""Every Python in the container runs this file first, from a .pth file.

That catches the server and pip however they are started, and leaves PATH and the `vllm` command
as they are. It runs apart from the package, so it is given the path of the events' folder.
"""

import os
import sys

WRAPPED = "VLLM_IMAGES_INSTALLING"
_COMMANDS = ("vllm", "vllm.entrypoints.cli.main")


def start(events: str, stand_in: list[str]) -> None:
    program, *arguments = sys.argv
    if program == "-m":
        program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    elif "/vllm/entrypoints/" in (path := os.path.abspath(program)):
        program = path[path.rindex("vllm/entrypoints/") :].removesuffix(".py").replace("/", ".")
    program = os.path.basename(program)
    record_if_server(events, program, arguments)
    is_pip = program.rstrip("0123456789.") == "pip"
    if is_pip and "install" in arguments and WRAPPED not in os.environ:
        os.execv(stand_in[0], [*stand_in, "pip", sys.executable, *sys.orig_argv[1:]])


def record_if_server(events: str, program: str, arguments: list[str]) -> None:
    """Write down a server's command, and then wait as a server would."""
    if program in _COMMANDS and arguments[:1] == ["serve"]:
        arguments = arguments[1:]
    elif not (program.startswith("vllm.") and program.endswith(".api_server")):
        return
    if any(each == "-h" or each.startswith("--help") for each in arguments):
        return
    import json
    import time

    # Python has by now put a locale of its own choosing in os.environ.
    with open("/proc/self/environ", "rb") as file:
        pairs = [os.fsdecode(each).partition("=") for each in file.read().split(b"\0") if each]
    env = {name: value for name, _, value in pairs}
    path = f"{events}/{os.getpid():010}.server"
    with open(f"{path}.partial", "w") as record:
        json.dump({"arguments": arguments, "env": env, "folder": os.getcwd()}, record)
    os.rename(f"{path}.partial", path)
    while True:
        time.sleep(60)
