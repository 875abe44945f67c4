"""Check that the imports and names in patches and plugins resolve. Nothing is run."""
