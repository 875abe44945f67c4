"""Say so when a patched package or module is imported from anywhere but its patched place.

A .pth file runs this text in every start of the serving Python, with PLACES set. It only watches:
as the first finder on sys.meta_path it gets a look at each import, and finds nothing.
"""

import atexit
import os
import sys

PLACES: dict[str, str] = globals()["PLACES"]  # by module: a package's folder, or a module's file


class Guard:
    @staticmethod
    def find_spec(*_: object) -> None:
        for name in [name for name in list(PLACES) if name in sys.modules]:
            place = PLACES.pop(name, None)
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if place and spec and spec.origin:
                origin = spec.origin if place.endswith(".py") else os.path.dirname(spec.origin)
                if os.path.realpath(origin) != os.path.realpath(place):
                    message = f"{name} was imported from {origin}, not from the patched {place}"
                    print(f"vllm-images: warning: {message}", file=sys.stderr, flush=True)


sys.meta_path.insert(0, Guard)
atexit.register(Guard.find_spec)
