"""Start the server, and answer for its health."""
