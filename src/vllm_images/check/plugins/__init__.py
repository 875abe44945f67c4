"""Find what the plugins beside vLLM do, from their source."""
