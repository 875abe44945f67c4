"""Tell whether what a patch wrote is still Python."""

import functools
import warnings

from .tree import Changes


def compile_error(changes: Changes, before: Changes) -> str | None:
    for path, content in changes.items():
        if content is None or not path.endswith(".py"):
            continue
        error = _syntax_error(path, content)
        # A file that this Python could not parse before is written for a newer one.
        if error and not _syntax_error(path, before[path] or b""):
            return f"the patched file does not compile: {error}"
    return None


@functools.lru_cache(maxsize=16)
def _syntax_error(path: str, content: bytes) -> str | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(content, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"{path}:{error.lineno}: {error.msg}"
    except ValueError as error:
        return f"{path}: {error}"
    return None
