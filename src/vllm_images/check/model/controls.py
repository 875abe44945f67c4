"""Make the set-ups whose verdict is known beforehand, with which the evaluation tests itself."""

from dataclasses import replace

from vllm_images.check.model.blame import Refusal
from vllm_images.check.model.set_up import SetUp
from vllm_images.models.facts import ModelFacts, Served

STOCK_ARCHITECTURE = "LlamaForCausalLM"
_STOCK = {
    "architectures": [STOCK_ARCHITECTURE],
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "max_position_embeddings": 2048,
    "vocab_size": 32000,
    "torch_dtype": "bfloat16",
}
# No model fits these, so they are refused wherever that part of its shape is known.
_IMPOSSIBLE = {"length": ("max-model-len", 1 << 40), "heads": ("tensor-parallel-size", 1009)}
_CHOOSING_THE_CONFIG = (
    "hf-overrides",
    "hf-config-path",
    "trust-remote-code",
    "model-impl",
    "runner",
)


def stock(accelerator: str | None) -> SetUp:
    """Return a small, common model with no flags, which every vLLM starts."""
    return SetUp("org/stock", {}, Served(ModelFacts("org/stock", _STOCK)), accelerator)


def unread_parts(refusal_of: Refusal, set_up: SetUp) -> list[str]:
    """Return the parts of the model's shape that its flags depend on, and that no rule can see."""
    flags = {name: set_up.flags[name] for name in _CHOOSING_THE_CONFIG if name in set_up.flags}
    bare = SetUp(set_up.model, flags, replace(set_up.served, draft=None), set_up.accelerator)

    def is_unread(part: str) -> bool:
        return not refusal_of(replace(bare, flags=flags | dict([_IMPOSSIBLE[part]])))

    if given := [part for part, (flag, _) in _IMPOSSIBLE.items() if set_up.flags.get(flag, 1) != 1]:
        return list(filter(is_unread, given))
    return ["shape"] if all(map(is_unread, _IMPOSSIBLE)) else []
