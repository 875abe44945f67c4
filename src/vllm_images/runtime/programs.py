"""Write the programs in /opt/vllm-images, each of which only starts one module of this package."""

from . import IMAGE_DIR

_MODULES = {
    "serve": "serving.launch",
    "patch": "patching.steps",
    "health": "serving.health",
}
# Isolated and without `site`: quicker, and nothing that is installed can get in the way.
_SOURCE = """\
#!{python} -ISB
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
from {module} import main

sys.exit(main(sys.argv[1:]))
"""


def starter(module: str, python: str) -> bytes:
    """Return a program that runs the `main` of a module whose package lies beside it."""
    return _SOURCE.format(python=python, module=module).encode()


def program(name: str, python: str) -> bytes:
    return starter(f"vllm_images_runtime.{_MODULES[name]}", python)


def program_files(python: str) -> dict[str, bytes]:
    """Return programs that name the serving Python, so that they start with any PATH."""
    return {f"{IMAGE_DIR}/{name}": program(name, python) for name in _MODULES}
