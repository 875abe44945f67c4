"""Check whether vLLM will start a model with a recipe's settings."""
