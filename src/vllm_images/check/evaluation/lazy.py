"""Python 3.11's cached_property locks all instances at once, so parallel checks would deadlock."""

from collections.abc import Callable
from typing import TYPE_CHECKING

__all__ = ["lazy"]

if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy:
        """This is a property that is worked out on first use, and then kept."""

        def __init__(self, work_out: Callable[[object], object]) -> None:
            self.work_out = work_out

        def __get__(self, instance: object, owner: type) -> object:
            value = vars(instance)[self.work_out.__name__] = self.work_out(instance)
            return value
