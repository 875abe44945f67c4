"""Check that a chat template and the parsers agree, on the image's own vLLM."""
