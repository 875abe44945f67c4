"""Each thing that a user does has a module here. It returns a value and prints nothing."""
