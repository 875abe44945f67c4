"""Check a plan's patches and serve settings against a source, without running any of it."""
