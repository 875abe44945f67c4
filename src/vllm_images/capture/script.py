"""Say which script to run, and how."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vllm_images.errors import BadInput, NotFound, shown

DEFAULT_TIMEOUT_S = 300


@dataclass(frozen=True)
class Script:
    path: Path
    arguments: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    context: Path | None = None
    answers: Mapping[str, str] = field(default_factory=dict)  # what a program of this name prints
    network: str | None = None
    timeout: int = DEFAULT_TIMEOUT_S
    allow_partial: bool = False  # keep its changes although a step failed
    title: str = ""  # what to call a script that we wrote

    def __post_init__(self) -> None:
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise BadInput(f"--env takes NAME=VALUE, and {name!r} is not a variable's name")
        for name in self.answers:
            if not re.fullmatch(r"\w[\w.+-]*", name) or re.fullmatch(r"vllm|bash|python.*", name):
                raise BadInput(
                    f"--answer takes PROGRAM=TEXT, and {name!r} is not a program that it can "
                    "replace"
                )
        if self.timeout < 1:
            raise BadInput("--timeout must be at least 1 second")

    @property
    def has_network(self) -> bool:
        return self.network not in (None, "none")

    def locate(self, is_mod: bool) -> tuple[Path, Path, Path]:
        """Return the context, and within it the script and the folder that it starts in."""
        if not self.path.is_file():
            raise NotFound(f"--from-script: there is no file {self.path}")
        script = self.path.resolve()
        checkout = next((each for each in script.parents if (each / ".git").exists()), None)
        context = (self.context or checkout or script.parent).resolve()
        if not script.is_relative_to(context) or not context.is_dir():
            raise BadInput(f"--context must be a folder that contains {shown(script)}")
        here = Path(os.getcwd())
        folder = script.parent if is_mod else here if here.is_relative_to(context) else context
        return context, script.relative_to(context), folder.relative_to(context)
