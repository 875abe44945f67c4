"""Turn a recipe into a plan, which holds every file, label and tag of its image."""
