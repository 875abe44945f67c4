"""Resolve a relative import."""


def absolute(path: str, module: str) -> str:
    """Return the module that an import, with its leading dots, means in the file at this path."""
    rest = module.lstrip(".")
    dots = len(module) - len(rest)
    return ".".join(filter(None, [*path.split("/")[:-dots], rest])) if dots else module
