"""Check patches against installed packages, and apply them in a build step."""
