"""The steps that operations share, each written once."""
