"""Run a deep recursion in one large block of frames.

CPython keeps frames in blocks of 16 KB, and maps or unmaps one each time that a call or a return
crosses an edge. A frame that asks for just over half a megabyte gets a whole one, and those above
it use the rest.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def with_large_frame(action: Callable[[], T]) -> T:
    return action()


with_large_frame.__code__ = with_large_frame.__code__.replace(co_stacksize=1 << 16)
