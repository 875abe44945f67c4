"""Files on disk -> frozen, validated values that remember their file and line."""
