"""A builder turns a plan and its base into an image. It neither finds a base nor publishes."""
