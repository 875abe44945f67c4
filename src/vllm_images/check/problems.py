"""What a check finds."""

from __future__ import annotations

from typing import NamedTuple

ERROR, WARNING, UNCHECKED = "error", "warning", "unchecked"


class Problem(NamedTuple):
    severity: str
    subject: str  # --flag, --flag.key, or a variable
    message: str
