"""These say how a file differs from what one part of a patch expects."""

from collections.abc import Callable


class Drift(Exception):
    """The source is neither what the part expects nor what it would make."""

    def __init__(
        self,
        path: str,
        fault: str,
        hint: Callable[[], str] | None = None,
        looks_fixed: bool = False,
    ) -> None:
        super().__init__(f"{path} {fault}")
        self.path = path
        self.fault = fault  # the rest of a sentence about the file
        self.hint = hint  # finds the nearest source, which only a drift that is shown needs
        self.looks_fixed = looks_fixed
        self.is_unproven = False


class Unproven(Drift):
    """The source has what the part would make, but perhaps not as the fix or not in its place."""

    def __init__(self, path: str, doubt: str) -> None:
        super().__init__(
            path,
            f"no longer has the code that the patch changes. It has the patched code, but {doubt}",
        )
        self.is_unproven = True


class HunksDrift(Drift):
    """Some of a file's hunks fail, or only some are there. They are numbered from 1."""

    def __init__(self, path: str, faults: dict[int, Drift], there: list[int]) -> None:
        super().__init__(path, "does not match the diff")
        self.faults = faults
        self.there = there
