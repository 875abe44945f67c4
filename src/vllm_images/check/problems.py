"""A problem is something that a check finds in the serve settings."""

from typing import Final, Literal, NamedTuple

Severity = Literal["error", "warning", "unchecked"]
ERROR: Final = "error"
WARNING: Final = "warning"
UNCHECKED: Final = "unchecked"
BY_WEIGHT = (ERROR, WARNING, UNCHECKED)
SETTINGS = "serve settings"  # the subject of a problem with all of them
BASE, MEMORY = "base", "memory"
MODEL, DRAFT = "serve.model", "--speculative-config.model"
FILES = "files"  # with a path, the subject of a file that may not go there
PATCHES = "patches"  # with a name, the subject of a patch that makes vLLM refuse to start
ACCEPT = "accept"  # with a subject, the subject of an entry that meets no finding
OUR_RULE = "vLLM would start, but vllm-images refuses this: "
LEFT_TO_VERIFY = "only the dry start of `verify` can tell whether it suits the model and chip"
NO_CLASS = "this vLLM has no class for the architecture "


class Problem(NamedTuple):
    severity: Severity
    subject: str  # --flag, --flag.key, or a variable
    message: str


def softened(problem: Problem, severity: Severity, note: str) -> Problem:
    """Return an error as something less, with the reason. Any other problem stays as it is."""
    is_error = problem.severity == ERROR
    return Problem(severity, problem.subject, f"{problem.message}, {note}") if is_error else problem
