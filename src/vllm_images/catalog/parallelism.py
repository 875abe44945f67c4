"""Count the accelerators that a server's flags need."""

import math
from collections.abc import Mapping
from typing import Any

_KINDS = ("tensor", "pipeline", "prefill-context")


def needed_on_each_node(flags: Mapping[str, Any], nodes: int) -> int | None:
    """Return None if a size is not a whole number, which vLLM refuses in its own words."""
    replicas = flags.get("data-parallel-size", 1)
    if nodes == 1:  # other replicas may be started apart from this one
        is_one_of_many = "data-parallel-rank" in flags
        replicas = flags.get("data-parallel-size-local", 1 if is_one_of_many else replicas)
    sizes = [str(replicas), *(str(flags.get(f"{kind}-parallel-size", 1)) for kind in _KINDS)]
    if nodes < 1 or not all(size.isdecimal() for size in sizes):
        return None
    return -(-math.prod(map(int, sizes)) // nodes)
