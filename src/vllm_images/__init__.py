"""Patched vLLM images with a baked serve command, from one YAML recipe per target."""

__version__ = "0.1.0"
