"""Find a recipe's image, check this machine, and start or test its server."""
