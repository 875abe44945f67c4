"""Follow set-ups through one source, and each of them only once."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TypeVar

from vllm_images.check.evaluation import Raised
from vllm_images.check.flags.serve_flags import ServeFlags
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.model.start import FollowedStart, follow_start
from vllm_images.check.model.world import VllmWorld
from vllm_images.errors import Failure

T = TypeVar("T")


class Follower:
    def __init__(
        self, serve_flags: ServeFlags, make_world: Callable[[str | None], VllmWorld]
    ) -> None:
        self._serve_flags, self._make_world, self._world = serve_flags, make_world, make_world(None)
        self._starts: dict[str, FollowedStart] = {}

    def start(self, set_up: SetUp) -> FollowedStart:
        if (key := repr(set_up)) not in self._starts:
            found = self.ask(set_up, lambda world: follow_start(world, self._serve_flags, set_up))
            self._starts[key] = found or FollowedStart(is_followed=False)
        return self._starts[key]

    def refusal(self, set_up: SetUp) -> Raised | None:
        return self.start(set_up).refusal

    def ask(self, set_up: SetUp, question: Callable[[VllmWorld], T]) -> T | None:
        """Return the answer, or None if the source is beyond the evaluation."""
        if self._world.is_bound_to_other_than(set_up):
            self._world = self._make_world(set_up.accelerator)
        try:
            self._world.begin(set_up)
            return question(self._world)
        except (Failure, OSError, CancelledError):
            raise
        except Exception:  # which must not stop a build
            self._world = self._make_world(None)  # the old one may hold a half-read module
            return None
