"""Read and write what users would otherwise type: commands, YAML files and schemas."""
