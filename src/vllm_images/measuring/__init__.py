"""Measure a running server: how fast it answers, and how much of its draft it accepts."""
