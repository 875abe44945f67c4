"""Sessions, trust, retries and threads, for every client of the network."""
