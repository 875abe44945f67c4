"""A problem is something that a check finds in the serve settings."""

from typing import Final, Literal, NamedTuple

ERROR: Final = "error"
WARNING: Final = "warning"
UNCHECKED: Final = "unchecked"


class Problem(NamedTuple):
    severity: Literal["error", "warning", "unchecked"]
    subject: str  # --flag, --flag.key, or a variable
    message: str
