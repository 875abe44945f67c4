"""Read files on disk into frozen, validated values that remember their file and line."""
