"""Learn what a script really does by running it, and turn that into a recipe's parts."""
