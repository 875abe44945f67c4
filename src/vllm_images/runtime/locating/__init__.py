"""Find the copy of each package that serves."""
