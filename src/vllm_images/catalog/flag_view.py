"""Answer what the serve flags mean. Every part of the tool asks here."""

import math
import re
from collections.abc import Mapping
from typing import Any

from vllm_images.runtime.serving.argv import SPECULATIVE, json_or_text
from vllm_images.runtime.serving.arity import KNOWN
from vllm_images.runtime.serving.endpoint import DEFAULT_PORT

_UNITS = {"": 1} | {unit: 1000**n for n, unit in enumerate("kmgt", 1)}
_UNITS |= {unit: 1024**n for n, unit in enumerate("KMGT", 1)}
_WITHIN_A_REPLICA = ("tensor", "pipeline", "prefill-context")
RAY_FLAGS = ("distributed-executor-backend", "data-parallel-backend")
JSON_FLAG_ENDINGS = ("-config", "-overrides", "-kwargs")


class Flags(dict[str, Any]):
    """These are JSON values by each flag's full name, with dotted keys nested."""

    def __init__(self, written: Mapping[str, Any]) -> None:
        for spelling, value in written.items():
            name, *keys = spelling.split(".")
            name = full_name(name)
            if isinstance(value, str) and name.endswith(JSON_FLAG_ENDINGS):
                value = json_or_text(value)
            self[name] = _with_key(self.get(name), keys, value)

    def mapping(self, name: str) -> dict[str, Any]:
        return value if isinstance(value := self.get(name), dict) else {}

    def number(self, name: str) -> int | None:
        return whole_number(self.get(name))

    @property
    def speculation(self) -> dict[str, Any]:
        return self.mapping(SPECULATIVE)

    @property
    def fakes_acceptance(self) -> bool:
        return self.speculation.get("rejection_sample_method") == "synthetic"

    @property
    def has_dummy_weights(self) -> bool:
        return self.get("load-format") == "dummy"

    @property
    def uses_ray(self) -> bool:
        return "ray" in map(self.get, RAY_FLAGS)

    @property
    def max_model_len(self) -> int | None:
        """Return None for `auto` too."""
        return self.number("max-model-len")

    @property
    def port(self) -> int:
        return int(self.get("port", DEFAULT_PORT))

    def nodes(self, otherwise: int) -> int:
        return self.number("nnodes") or otherwise

    def split(self, kind: str) -> int:
        """Return one parallel size, such as that of `tensor`."""
        return self.number(f"{kind}-parallel-size") or 1

    def parallel_sizes(self, nodes: int) -> dict[str, Any]:
        """Return the flags whose product is the number of ranks on these nodes."""
        names = [f"{kind}-parallel-size" for kind in _WITHIN_A_REPLICA]
        if nodes == 1 and "data-parallel-size-local" in self:  # the others are started elsewhere
            names.append("data-parallel-size-local")
        elif nodes > 1 or "data-parallel-rank" not in self:
            names.append("data-parallel-size")
        return {name: self[name] for name in names if name in self}

    def world_size(self, nodes: int) -> int | None:
        """Return None if a size is not a whole number, which vLLM refuses in its own words."""
        sizes = list(map(str, self.parallel_sizes(nodes).values()))
        return math.prod(map(int, sizes)) if all(map(str.isdecimal, sizes)) else None

    def ranks_per_node(self, nodes: int) -> int | None:
        ranks = self.world_size(nodes)
        return None if ranks is None or nodes < 1 else -(-ranks // nodes)


def full_name(name: str) -> str:
    """vLLM's parser takes any start of a flag's name that no other flag shares."""
    longer = [] if name in KNOWN else [each for each in KNOWN if each.startswith(name)]
    return longer[0] if len(longer) == 1 else name


def whole_number(value: object) -> int | None:
    """Read a count as vLLM does, in which k is 1000 and K is 1024."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)([kKmMgGtT]?)", str(value))
    return int(float(match[1]) * _UNITS[match[2]]) if match else None


def _with_key(holder: object, keys: list[str], value: object) -> object:
    if not keys:
        return value
    inner = holder if isinstance(holder, dict) else {}
    return inner | {keys[0]: _with_key(inner.get(keys[0]), keys[1:], value)}
