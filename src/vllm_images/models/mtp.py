"""Tell whether a model has layers for multi-token prediction (MTP)."""

import re
from collections.abc import Collection, Mapping
from typing import Any


def declares_mtp(config: Mapping[str, Any]) -> bool:
    return any(
        (re.search("mtp|nextn", key) and value) or (isinstance(value, dict) and declares_mtp(value))
        for key, value in config.items()
    )


def holds_mtp(config: Mapping[str, Any], tensors: Collection[str]) -> bool | None:
    """Such layers have a name of their own, or numbers after the model's. None means unknown."""
    inner = config.get("text_config")
    count = (inner if isinstance(inner, dict) else config).get("num_hidden_layers")
    if not (tensors and type(count) is int and declares_mtp(config)):
        return None
    names = "\n".join(tensors).lower()
    last = max(map(int, set(re.findall(r"layers\.(\d{1,5})\.", names))), default=-1)
    if last >= count or any(word in names for word in ("mtp", "nextn", "draft", "eagle", "spark")):
        return True
    return False if last == count - 1 else None
