"""Find what vLLM's own class for a config.json may add to it."""

import re

from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.machine import Machine
from vllm_images.check.evaluation.values import UNKNOWN
from vllm_images.check.python.symbols import Symbols
from vllm_images.runtime.patching.tree import to_text

_PACKAGE = "vllm.transformers_utils.configs"


def implied_keys(machine: Machine, symbols: Symbols, model_type: object) -> object:
    """Return every name that the class's module, or one that it builds on, gives a value to.

    The file was saved by another class, so it may lack keys for which this one has defaults.
    """
    table = to_text(symbols.source("vllm.transformers_utils.config")[1] or b"")
    entry = re.search(
        rf'^    (?:\*\*{{)?"?{re.escape(str(model_type))}"?(?:=|: )"(\w+Config)"', table, re.M
    )
    if entry is None:
        return frozenset()
    if not isinstance(cls := machine.find(_PACKAGE, entry[1]), Class):
        # One of Transformers' own is treated like those that the table does not list.
        return frozenset() if str(cls).startswith("transformers.") else UNKNOWN
    home = cls.frame.module.name
    definitions = symbols.outline(home)["definitions"].values()
    imported = {each for found in definitions for each in symbols.imported(home, found)}
    modules = [home, *sorted(each for each in imported if each.startswith(f"{_PACKAGE}."))]
    source = "\n".join(to_text(symbols.source(each)[1] or b"") for each in modules)
    return frozenset(re.findall(r"(\w+)\"?\]? ?(?::|=(?!=))", source))
