"""Find a plan's base, or a source that `--against` names, and open it for reading."""
