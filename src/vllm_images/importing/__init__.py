"""Make a recipe from what a user has: a serve command or a Spark recipe."""
