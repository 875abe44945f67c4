"""A recipe -> a Plan: every file, label and tag of its image. Pure."""
