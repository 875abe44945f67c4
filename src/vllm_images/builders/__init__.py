"""Two ways from a plan and its base to an image. Neither finds a base or publishes."""
