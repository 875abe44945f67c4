"""Resolve a recipe's `install` for a base, and lay its wheels over that base, with no container."""

from vllm_images.errors import Failure


class NeedsDocker(Failure):
    """Only the base's own installer can do this. The message is a clause that says why."""
