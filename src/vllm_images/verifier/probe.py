"""This is the container's half of `verify`. Only it, `dry` and `chat` import vLLM."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.metadata
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..runtime import IMAGE_DIR
from ..runtime.locating.filesystem import Disk
from ..runtime.locating.survey import serving_python
from ..runtime.serving import profiles
from ..runtime.serving.argv import SPECULATIVE
from ..runtime.serving.environment import which
from ..runtime.serving.launch import plugins, read_json
from .chat import request as chat
from .chat.check import check_chat
from .dry.device import with_empty_driver
from .dry.request import REQUEST_FILE, TEST
from .dry.start import dry_start

RESULT_MARK = "vllm-images-probe: "
_MOST_CHAT_SECONDS = 300
_ASCEND_TOOLKIT = "/usr/local/Ascend/ascend-toolkit/latest"


def main(arguments: list[str]) -> int:
    """Run the named tests, or all, and print their results as one line of JSON."""
    if sys.flags.no_site:  # start again on the serving Python, with its site-packages
        python = serving_python(Disk(), os.environ)[1]
        env = _driverless(dict(os.environ))
        env = with_empty_driver(env) if TEST in arguments else env
        if os.path.exists(chat.REQUEST_FILE):  # remote code is copied to a folder before it runs
            env |= {"HF_HUB_OFFLINE": "1", "HF_MODULES_CACHE": tempfile.mkdtemp()}
            env |= {"VLLM_USE_MODELSCOPE": "false"}
        os.execve(python, [python, "-B", sys.argv[0], *arguments], env)
    profile, arguments = profiles.split(arguments)
    image = profiles.with_profile(read_json("image.json", IMAGE_DIR), profile)
    if arguments == [TEST]:
        return _dry_start(image)
    tests = {"patches": _patches, "plugins": _plugins, "command": _command}
    results = []
    for name in arguments or tests:
        try:
            results.append({"name": name, "ok": True, "detail": tests[name](image)})
        except (Exception, SystemExit) as error:
            results.append(
                {"name": name, "ok": False, "detail": f"{type(error).__name__}: {error}"}
            )
    _report(results)
    if not arguments and os.path.exists(chat.REQUEST_FILE):
        signal.alarm(_MOST_CHAT_SECONDS)
        for case in json.loads(Path(chat.REQUEST_FILE).read_bytes()):
            results.append(_chat(case))
            _report(results)  # the last report counts, so a crash loses only the later cases
    return 0


def _chat(case: chat.Case) -> dict[str, Any]:
    image = profiles.with_profile(read_json("image.json", IMAGE_DIR), case["profile"])
    untried = {"name": chat.NAME, "ok": None}
    if chat.settings(image["model"], image["flags"]) != case["settings"]:
        return untried | {
            "detail": "the image has another model, template or parser than the recipe; rebuild it"
        }
    try:
        parsed = serve_parser().parse_args(image["command"][1:])
    except (Exception, SystemExit):
        return untried | {"detail": "vLLM does not accept the command"}
    return check_chat(parsed, Path(case["folder"]))


def _driverless(env: dict[str, str]) -> dict[str, str]:
    """Let torch_npu load with no driver, as vllm-ascend's own tests on a CPU do."""
    toolkits = filter(None, (env.get("ASCEND_HOME_PATH"), _ASCEND_TOOLKIT))
    stubs = (f"{toolkit}/{os.uname().machine}-linux/devlib" for toolkit in toolkits)
    if folder := next(filter(os.path.isdir, stubs), None):
        # They go last, so that a real driver's libraries are found first.
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, (env.get("LD_LIBRARY_PATH"), folder)))
        env.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    return env


def _report(results: list[dict[str, Any]]) -> None:
    print("\n" + RESULT_MARK + json.dumps(results), flush=True)


def _dry_start(image: dict[str, Any]) -> int:
    with open(REQUEST_FILE, encoding="utf-8") as file:
        request = json.load(file)
    _report([each._asdict() for each in dry_start(image, request, serve_parser)])
    return 0


@functools.cache
def serve_parser() -> Any:
    """Return vLLM's own parser for `vllm serve`, on a machine that may have no accelerator."""
    _choose_platform()
    serve = importlib.import_module("vllm.entrypoints.cli.serve")
    try:
        utilities = importlib.import_module("vllm.utils.argparse_utils")
    except ImportError:
        utilities = importlib.import_module("vllm.utils")
    parser = utilities.FlexibleArgumentParser(prog="vllm")
    serve.ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
    return parser


def _choose_platform() -> None:
    platforms: Any = importlib.import_module("vllm.platforms")
    if not platforms.current_platform.device_type:
        platforms.current_platform = importlib.import_module("vllm.platforms.cpu").CpuPlatform()


def _patches(image: dict[str, Any]) -> str:
    command = [f"{IMAGE_DIR}/patch", "confirm", *(patch["name"] for patch in image["patches"])]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return done.stdout.strip()


def _plugins(image: dict[str, Any]) -> str:
    record = read_json("record.json", IMAGE_DIR)
    applied = [name for name in plugins(image, record) if f"{name}/plugin.py" in record["files"]]
    if applied:
        _choose_platform()
    entry_points = importlib.metadata.entry_points(group="vllm.general_plugins")
    for name in applied:
        entry_points[name].load()()
    return f"loaded {', '.join(applied)}" if applied else "none to load"


def _command(image: dict[str, Any]) -> str:
    program, *arguments = image["command"]
    if which(program, os.environ) is None:
        raise FileNotFoundError(f"{program} is not on PATH")
    if image["model"] is None:
        return f"{program} is on PATH"
    parser, complaint = serve_parser(), io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            parsed = parser.parse_args(arguments)
    except SystemExit:
        raise ValueError(complaint.getvalue().strip().rpartition("error: ")[2]) from None
    importlib.import_module("vllm.entrypoints.cli.serve").ServeSubcommand().validate(parsed)
    # The parser takes any JSON here; a wrong key would fail only once the engine starts.
    config = importlib.import_module("vllm.config").SpeculativeConfig
    known = {field.name for field in dataclasses.fields(config)}
    if unknown := sorted(set(image["flags"].get(SPECULATIVE, {})) - known):
        raise ValueError(f"SpeculativeConfig has no {', '.join(unknown)}")
    return "vLLM's parser accepts the baked command"
