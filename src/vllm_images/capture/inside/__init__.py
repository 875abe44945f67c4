"""This runs in the throwaway container, on the standard library of Python 3.10 to 3.14."""
