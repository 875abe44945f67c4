"""The client of a container engine, and the only importer of the Docker SDK."""
