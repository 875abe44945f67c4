"""Ask uv what it would install, in a folder that stands for a base's packages. Nothing is built."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from vllm_images.errors import Failure, Unreachable
from vllm_images.installing import NeedsDocker
from vllm_images.installing.finding import WheelSource, with_login
from vllm_images.installing.interpreter import Interpreter
from vllm_images.sources.pip_settings import pip_settings

_GLIBCS = (17, 28, *range(31, 41))  # the minor versions that uv can be told of


class NoSolution(Failure):
    """The message is uv's account of the conflict."""


def solve(
    scratch: Path,
    site: Path,
    wanted: Sequence[str],
    constraints: Sequence[str],
    origins: Sequence[WheelSource],
    python: Interpreter,
    deps: bool,
) -> list[tuple[str, str]]:
    """Return the name and version of each package that uv would add to `site`."""
    glibc = max((each for each in _GLIBCS if each <= python.glibc), default=_GLIBCS[0])
    # In a file, as a command line would show an index's password to every user.
    tables = "".join(map(_index_table, origins)) + "default = true\n"  # so that uv adds no other
    (scratch / "uv.toml").write_text(tables, encoding="utf-8")
    (scratch / "constraints.txt").write_text("\n".join(constraints), encoding="utf-8")
    options = {
        "config-file": "uv.toml",
        "cache-dir": "cache",
        "target": site,
        "constraints": "constraints.txt",
        "python": sys.executable,
        "python-version": ".".join(map(str, python.version)),
        "python-platform": f"{python.machine}-manylinux_2_{glibc}",
        "index-strategy": "first-index",
        "only-binary": ":all:",
        "output-format": "json",
        "color": "never",
    }
    command = [find_uv_bin(), "pip", "install", "--dry-run", *([] if deps else ["--no-deps"])]
    command += [*(f"--{name}={value}" for name, value in options.items()), "--", *wanted]
    done = subprocess.run(
        command, cwd=scratch, env=_environment(), capture_output=True, encoding="utf-8", check=False
    )
    if done.returncode:
        raise _failure(done.stderr, python)
    try:
        changes = json.loads(done.stdout)["changes"]
        return [(c["name"], c.get("version") or "") for c in changes if c["action"] == "installed"]
    except (ValueError, LookupError, TypeError):
        raise Failure(
            "vllm-images cannot read the output of this release of uv; upgrade vllm-images"
        ) from None


def _index_table(origin: WheelSource) -> str:
    address = origin.address
    url = address.as_uri() if isinstance(address, Path) else with_login(address)
    kind = "flat" if origin.is_flat else "simple"
    return f'[[index]]\nurl = {json.dumps(url)}\nformat = "{kind}"\n'


def _environment() -> dict[str, str]:
    """Leave out uv's own settings, which would make the answer differ between machines."""
    env = {k: v for k, v in os.environ.items() if not re.match("UV_(?!HTTP_)", k)}
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or pip_settings().certificate
    return env | {"UV_NO_WRAP": "1"} | ({"SSL_CERT_FILE": bundle} if bundle else {})


def _failure(output: str, python: Interpreter) -> Failure:
    said = " ".join(output.partition("error:")[2].split()) or output.strip()
    said = re.sub(r"://[^/@\s]*@", "://", said).replace(" cause: ", ": ")
    if built := re.search(r"Wheels are required for `(.+?)`", said):
        return NeedsDocker(f"{built[1]} has no wheel for {python}, and must be built from source")
    if re.search(r"Failed to fetch|Request failed|\b40[13] [A-Z]", said):
        return Unreachable(f"cannot read from the package index: {said}")
    return NoSolution(said.removeprefix("No solution found when resolving dependencies: "))
