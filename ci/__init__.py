"""What the workflows and the Makefile run."""
