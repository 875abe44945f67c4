"""A problem is something that a check finds in the serve settings."""

from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

from vllm_images.runtime.serving.argv import SPECULATIVE

Severity = Literal["error", "warning", "unchecked"]
ERROR: Final = "error"
WARNING: Final = "warning"
UNCHECKED: Final = "unchecked"
BY_WEIGHT = (ERROR, WARNING, UNCHECKED)
SETTINGS = "serve settings"  # the subject of a problem with all of them
BASE, INSTALL, MEMORY = "base", "install", "memory"
MODEL, DRAFT = "serve.model", "--speculative-config.model"
OUR_RULE = "vLLM would start, but vllm-images refuses this: "
# These are stable, and docs/reference.md lists them. Decide by them, never by a message.
Code = Literal[
    "abbreviated-flag",
    "attention-backend",
    "bad-value",
    "chat-template",
    "file-placement",
    "graph-size",
    "hidden-patch",
    "host-setting",
    "install",
    "left-to-verify",
    "memory",
    "missing-ability",
    "missing-draft",
    "missing-package",
    "missing-path",
    "model-config",
    "model-files",
    "mount",
    "no-model-class",
    "not-followed",
    "parser-plugin",
    "platform-plugin",
    "synthetic-acceptance",
    "too-few-accelerators",
    "unknown-flag",
    "unknown-key",
    "unknown-name",
    "unused-accept",
    "variable",
    "vllm-refuses",
    "wrong-image",
]
OUR_RULES: tuple[Code, ...] = ("hidden-patch", "synthetic-acceptance")  # vLLM itself would start
MODEL_KEY = ("serve", "model")


class Problem(NamedTuple):
    severity: Severity
    subject: str  # what `accept` calls it: --flag, --flag.key, a variable, or a recipe's key
    message: str
    code: Code
    key: Sequence[str] = ()  # its place in the recipe, unless the subject is that setting
    about: str = ""  # the model or architecture that the message names

    @property
    def path(self) -> Sequence[str]:
        name, *keys = self.subject.removeprefix("--").split(".")
        if self.key:
            return self.key
        if self.subject.startswith("--"):
            return ["serve", *(["speculative"] if name == SPECULATIVE else ["args", name]), *keys]
        if self.subject == SETTINGS:
            return ["serve"]
        return [name, *keys] if keys or name in (BASE, INSTALL) else ["env", name]

    def as_json(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in ("severity", "subject", "message", "code")}


def of_entry(severity: Severity, key: tuple[str, str], message: str, code: Code) -> Problem:
    """Return a problem with one entry of `files`, `patches` or `accept`."""
    return Problem(severity, " ".join(key), message, code, key)


def softened(problem: Problem, severity: Severity, note: str) -> Problem:
    """Return an error as something less, with the reason. Any other problem stays as it is."""
    if problem.severity != ERROR:
        return problem
    return problem._replace(severity=severity, message=f"{problem.message}, {note}")
