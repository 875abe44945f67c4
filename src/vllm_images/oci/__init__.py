"""Image references, registries, layers and archives. Knows nothing of vLLM."""
