"""Watch the modules that a start loads."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

# vLLM takes a library that does not load for absent, and may then refuse to use it.
UNLOADABLE: dict[str, BaseException] = {}
# Some releases settle on their platform while `import vllm` runs, so a change cannot wait for that.
ONCE_LOADED: dict[str, Callable[[ModuleType], None]] = {}


def watch() -> None:
    machinery: Any = vars(importlib)["_bootstrap"]
    load = machinery._load_unlocked

    def load_watched(spec: Any) -> Any:
        try:
            module = load(spec)
        except Exception as error:
            is_torchs = spec.name.startswith("torch.")  # which tries its optional parts
            if not (is_torchs or isinstance(error, ModuleNotFoundError)):
                UNLOADABLE[spec.name] = error
            raise
        if spec.name in ONCE_LOADED:
            ONCE_LOADED[spec.name](module)
        return module

    machinery._load_unlocked = load_watched
