"""Carry a patch's changes from the base where they applied onto another, by a three-way merge."""
