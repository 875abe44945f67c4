"""Imported first, this gives the CUDA wheel what a real image has, and the tests cannot get."""

import array
import os
import sys
import types
from importlib.machinery import ModuleSpec, PathFinder
from unittest.mock import MagicMock

ADDED = ("aiter", "flash_attn", "quark", "flydsl")
REMOVED = ("flashinfer", "b12x", "cutlass", "humming", "tokenspeed_mla")


class Mocks:
    added = ADDED

    def find_spec(self, name, *_):
        if name == "quark" and PathFinder.find_spec(name):  # so that its real plugin is loaded
            self.added = (*(each for each in ADDED if each != name), "quark.torch")
        is_added = any(f"{name}.".startswith(f"{each}.") for each in self.added)
        return ModuleSpec(name, self, is_package=True) if is_added else None

    def create_module(self, spec):
        module = MagicMock(name=spec.name)
        module.__name__, module.__spec__, module.__path__ = spec.name, spec, []
        return module

    def exec_module(self, module):
        pass


if os.environ.get("STANDS_IN_FOR") == "rocm":
    sys.meta_path.insert(0, Mocks())
    sys.modules.update(dict.fromkeys(REMOVED))
if sys.version_info < (3, 12):  # FlashInfer annotates with array[int]
    members = {"__class_getitem__": classmethod(types.GenericAlias)}
    array.array = type("array", (array.array,), members)
