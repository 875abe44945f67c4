"""A tiny Linux made of this machine's own programs, so that no image has to be pulled."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tests.standins.layouts import Item, tree

_TOOLS = ("bash", "sh", "cat", "id", "ls", "sleep", "uname")
_UNUSED = ("__pycache__", "site-packages", "test", "idlelib", "tkinter", "lib2to3", "ensurepip")
_ASK = """
import json, os, site, sys, sysconfig
stdlib = sysconfig.get_path("stdlib")
relative, site = os.path.relpath(stdlib, sys.base_prefix), site.getsitepackages([sys.argv[1]])[0]
print(json.dumps([os.path.realpath(sys.executable), stdlib, relative, site]))
"""


class System(NamedTuple):
    files: dict[str, Item | str]
    python: str
    site: str  # where its packages go
    version: str  # such as python3.11


def programs(paths: Iterable[str]) -> dict[str, Item | str]:
    """Each in /usr/bin, with the libraries that it needs."""
    found = {Path(name).name: shutil.which(name) or name for name in paths}
    files: dict[str, Item | str] = {
        f"/usr/bin/{name}": Item(Path(path), 0o755) for name, path in found.items()
    }
    return files | libraries(found.values())


def libraries(binaries: Iterable[str]) -> dict[str, Item | str]:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    needed = {
        f"/usr/lib/{name}": path
        for name, path in re.findall(r"(?m)^\s+([^\s/]+) => (/\S+)", listing)
    }
    loaders = {path: path for path in re.findall(r"(?m)^\s+(/\S+) ", listing)}
    return {place: Item(Path(path), 0o755) for place, path in (needed | loaders).items()}


def system(python: str, prefix: str = "/usr") -> System:
    """With this Python moved to `prefix`. It has no pip, patch, git or PyYAML."""
    answer = subprocess.run([python, "-I", "-c", _ASK, prefix], capture_output=True, check=True)
    executable, stdlib, relative, site = json.loads(answer.stdout)
    version = Path(stdlib).name
    configs = [each.name for each in Path(stdlib).glob("config-*")]
    library = tree(Path(stdlib), f"{prefix}/{relative}", (*_UNUSED, *configs))
    extensions = [str(item.content) for path, item in library.items() if path.endswith(".so")]
    files = programs(_TOOLS) | libraries([executable, *extensions]) | library
    files |= {
        f"{prefix}/bin/{version}": Item(Path(executable), 0o755),
        f"{prefix}/bin/python3": Item(link=version),
        "/bin": Item(link="usr/bin"),
        "/etc/passwd": "root:x:0:0::/root:/bin/bash\napp:x:1000:1000::/home/app:/bin/bash\n",
        "/etc/group": "root:x:0:\nvideo:x:44:\napp:x:1000:\n",
        "/root": Item(mode=0o700),
        "/home/app": Item(mode=0o750, owner=1000),
        "/tmp": Item(mode=0o1777),
    }
    return System(files, f"{prefix}/bin/python3", site, version)
