"""Check a recipe's flags and variables against what one vLLM accepts."""
