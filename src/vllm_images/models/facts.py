"""These values say what is known of a model. No weight is read, and no remote code."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from vllm_images.catalog.lock import CheckpointFiles

# Why a config.json could not be had. All but the last are a definite answer.
Lack = Literal["missing", "no revision", "gated", "malformed", "no answer"]


@dataclass(frozen=True)
class ModelFacts:
    name: str  # as the recipe gives it
    config: dict[str, Any] | None = None  # its config.json, before any hf-overrides
    left_out: tuple[str, ...] = ()  # dotted keys that it has, but whose values were not kept
    is_stated: bool = False  # the config holds only what the recipe says of the model
    lack: Lack | None = None
    cause: str = field(default="", repr=False)  # of the lack; a cache's key leaves it out
    contradictions: tuple[str, ...] = ()  # between the recipe's statement and the config
    files: CheckpointFiles = field(default_factory=CheckpointFiles)
    damage: str = ""  # to a file of its weights

    @property
    def is_speculator(self) -> bool:
        """Tell whether it is in the Speculators format, which vLLM converts in ways of its own."""
        return "speculators_config" in (self.config or {})

    @property
    def is_quantised_in_config(self) -> bool:
        return '"quantization_config"' in json.dumps(self.config)

    @property
    def is_quantised_apart(self) -> bool | None:
        """Tell whether another file, such as hf_quant_config.json, describes its quantisation."""
        return False if self.is_quantised_in_config else self.files.has_quantisation_file


@dataclass(frozen=True)
class Served:
    model: ModelFacts
    draft: ModelFacts | None = None  # only where it has a config.json of its own
