"""Two ways from a Plan to an image: a Docker engine, or one layer written here."""
