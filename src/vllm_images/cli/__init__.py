"""The command line parses arguments, prints results, and holds the one error handler."""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import suppress

from vllm_images.errors import Failure


def main() -> None:
    # As an exception, so that containers are stopped and half-written files removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that is not UTF-8
    _tune_for_a_short_run()
    sys.exit(run_command_line(sys.argv[1:]))


def run_command_line(arguments: list[str]) -> int:
    """Run one command, and return its exit code."""
    from vllm_images.cli.app import make_app
    from vllm_images.cli.options import REPORTER

    REPORTER.reset()
    try:
        make_app(arguments)(arguments, prog_name="vllm-images")
    except SystemExit as ended:
        return int(ended.code or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if "--debug" in arguments:
            raise
        with suppress(OSError):
            REPORTER.say(f"error: {_explain(error)}")
        return error.exit_code if isinstance(error, Failure) else 1
    return 0


def _tune_for_a_short_run() -> None:
    # Importing and parsing make many objects and few cycles: collecting them is wasted time.
    gc.set_threshold(400_000)
    atexit.register(gc.freeze)
    # The threads that hash and inflate need the GIL only for an instant; do not keep them waiting.
    sys.setswitchinterval(0.0002)
    # Or pydantic reads every installed package's metadata, looking for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")


def _explain(error: Exception) -> str:
    if isinstance(error, Failure):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return (
        f"{error!r}; this is a bug in vllm-images; please report it, with the output of "
        "`vllm-images --debug ...`"
    )
