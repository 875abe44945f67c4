"""Check the code that Python runs before any import: .pth lines and the customize modules."""

import re
from collections.abc import Iterable
from posixpath import join

from .filesystem import Filesystem, read_text
from .interpreter import ImportPaths

# Each of these is known to leave every other package where it is.
_HARMLESS = re.compile(
    r"import os; var = 'SETUPTOOLS_USE_DISTUTILS'; [^;]*; "
    r"enabled and __import__\('_distutils_hack'\)\.add_shim\(\);?"
    r"|import (_virtualenv|_cuda_bindings_redirector|_numba_cuda_redirector)"
    r"|import sys, os, (nvidia_\w+); "
    r"sys\.path\.insert\(0, os\.path\.join\(\2\.__path__\[0\], '\w+'\)\)"
    r"|try: import (apport_python_hook) except ImportError: pass else: \3\.install\(\)"
    r"|"
)
_IMPORT = re.compile(r"""(?:\bfrom|\bimport|__import__\(|import_module\()\s*["']?([\w., ]+)""")
_DEPTH = 2


def unknown_code(filesystem: Filesystem, paths: ImportPaths) -> dict[str, str]:
    """Return the text of all that is not known to be harmless, with what it imports, by file."""
    found: dict[str, str] = {}
    # Each folder's own, as which comes first depends on the order that this code may change.
    folders, names = [paths.stdlib, *paths.directories], ("sitecustomize", "usercustomize")
    customised = (_module(filesystem, [folder], name) for folder in folders for name in names)
    whole_files = [(path, read_text(filesystem, path)) for path in customised if path]
    for path, code in [*paths.code, *whole_files]:
        code = re.sub(r"(?m)(^|\s)#.*", "", code)
        if not _HARMLESS.fullmatch(" ".join(code.split())):
            found[path] = f"{found.get(path, '')}\n{_with_imports(filesystem, paths, code)}"
    return found


def doubts(code: dict[str, str], packages: Iterable[str]) -> list[str]:
    """Say which of that code looks as if it decides where one of the packages comes from."""
    telling = re.compile(rf"\b({'|'.join(map(re.escape, packages))})\b|\.(zip|egg|whl)[\"'/]")
    found = ((path, telling.search(text)) for path, text in code.items())
    return [f"{path} runs code that mentions {match[0]}" for path, match in found if match]


def _with_imports(filesystem: Filesystem, paths: ImportPaths, code: str) -> str:
    newest = code
    seen: set[str | None] = set()
    for _ in range(_DEPTH):
        names = {
            name for listed in _IMPORT.findall(newest) for name in re.findall(r"[\w.]+", listed)
        }
        names |= {name.partition(".")[0] for name in names}
        files = {_module(filesystem, paths.directories, name) for name in names} - seen
        newest = "\n".join(read_text(filesystem, path) for path in sorted(filter(None, files)))
        code, seen = f"{code}\n{newest}", seen | files
    return code


def _module(filesystem: Filesystem, folders: list[str], name: str) -> str | None:
    stems = (join(folder, *name.split(".")) for folder in folders)
    files = (path for stem in stems for path in (f"{stem}/__init__.py", f"{stem}.py"))
    return next(filter(filesystem.is_file, files), None)
