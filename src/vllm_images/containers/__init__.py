"""Talk to a container engine. No other package imports the Docker SDK."""
