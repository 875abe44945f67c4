"""A plan's patches and serve settings against a source -> a report. Pure."""
