"""A Plan -> docker run, Compose, Kubernetes, a CI matrix, a bake file. Pure."""
