"""Learn what a served model and its draft are, from their config.json, and fetch their weights."""
