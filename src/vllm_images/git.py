"""Run git so that nothing of the user's set-up changes what it does."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from vllm_images.errors import Failure

_ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    # The user's ignore and attributes files are read from these even with no configuration.
    "HOME": os.devnull,
    "XDG_CONFIG_HOME": os.devnull,
    "LC_ALL": "C",
}


def run(
    *arguments: str, cwd: Path | None = None, allowed: Collection[int] = (0,)
) -> subprocess.CompletedProcess[bytes]:
    """Run git and capture its output. An exit code that is not allowed is a failure."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= _ISOLATED
    if cwd:  # a repository above the folder has a configuration too
        environment["GIT_CEILING_DIRECTORIES"] = str(cwd.resolve().parent)
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        if error.filename == "git":
            raise Failure(
                f"this needs git on PATH, which did not start: {error.strerror}"
            ) from None
        raise
    if done.returncode not in allowed:
        said = done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"
        raise Failure(f"git {' '.join(arguments[:1])} failed: {said}")
    return done
