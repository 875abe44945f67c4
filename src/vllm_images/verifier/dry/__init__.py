"""Start vLLM as far as it goes with no accelerator and no weights."""
