"""Write the programs in /opt/vllm-images, each of which only starts one module of this package."""

from . import IMAGE_DIR

_MODULES = {
    "serve": "serving.launch",
    "patch": "patching.steps",
    "health": "serving.health",
    "probe": "serving.probe",
}
# Isolated and without `site`: quicker, and nothing that is installed can get in the way.
_SOURCE = """\
#!{python} -ISB
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
from vllm_images_runtime.{module} import main

sys.exit(main(sys.argv[1:]))
"""


def program(name: str, python: str) -> bytes:
    return _SOURCE.format(python=python, module=_MODULES[name]).encode()


def program_files(python: str) -> dict[str, bytes]:
    """Return programs that name the serving Python, so that they start with any PATH."""
    return {f"{IMAGE_DIR}/{name}": program(name, python) for name in _MODULES}
