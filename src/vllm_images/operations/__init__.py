"""One module for each thing that a user does. Each returns a value and prints nothing."""
