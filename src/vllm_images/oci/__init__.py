"""Handle image references, registries, layers and archives, with no knowledge of vLLM."""
