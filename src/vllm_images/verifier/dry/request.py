"""The host and the image agree on these names for a dry start."""

from collections.abc import Mapping
from typing import Any, TypedDict

from ...runtime.serving.argv import SPECULATIVE
from ...runtime.serving.revisions import WITHOUT_DRAFT

TEST = "dry-start"
REQUEST_FILE = "/vllm-images-dry-start.json"
STAGES = CONFIG, MODEL, DRAFT, EAGLE3, CACHE = "config", "model", "draft", "eagle3", "cache"
WITH_HIDDEN_STATES = ("eagle3", "dflash", "dspark", "dfly", "extract_hidden_states")
# Every vLLM starts this small, common model, so it is the control of `check` and the dry start.
STOCK: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 1024,
    "intermediate_size": 1024,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "max_position_embeddings": 2048,
    "vocab_size": 32000,
    "torch_dtype": "bfloat16",
}


class Request(TypedDict):
    accelerator: str | None
    chip: str | None
    names_chip: bool  # the recipe does so itself
    devices: int  # on each node
    memory: int | None  # of one of them
    bounds_cache: bool  # the cache is planned in what the weights leave, as the memory is certain
    movable: int  # the most bytes of the model as first made that may leave the device
    added_flags: dict[str, Any]  # by `run`
    variables: list[str]  # the names of those that the recipe sets
    patched: list[str]  # the files that its patches change
    models: list[Any]  # what `named_models` gives for the recipe
    config: dict[str, Any]
    draft: dict[str, Any] | None
    draft_lack: str  # why a draft's config is wanted but not here
    doubt: str  # why a refusal of these configs would prove nothing
    is_all_in_config: bool  # no other file describes the model's quantisation


def named_models(model: str, flags: Mapping[str, Any]) -> list[Any]:
    """Return the settings that decide which configs are read."""
    draft = speculation(flags)
    own = [model, flags.get("revision"), flags.get("hf-config-path")]
    return [*own, *(draft.get(key) for key in ("model", "revision", "subfolder"))]


def speculation(flags: Mapping[str, Any]) -> dict[str, Any]:
    settings = flags.get(SPECULATIVE)
    return settings if isinstance(settings, dict) else {}


def stages(flags: Mapping[str, Any]) -> list[str]:
    """Return the stages that a command calls for, as far as its flags tell."""
    settings = speculation(flags)
    method = settings.get("method") or settings.get("model")
    draft = [DRAFT] if settings and method not in WITHOUT_DRAFT else []
    return [CONFIG, MODEL, *draft, *([EAGLE3] if method in WITH_HIDDEN_STATES else []), CACHE]
