"""Make the set-ups whose verdict is known beforehand, with which the evaluation tests itself."""

from dataclasses import replace

from vllm_images.check.model.blame import Refusal
from vllm_images.check.model.set_up import SetUp
from vllm_images.models.facts import ModelFacts, Served
from vllm_images.verifier.dry.request import STOCK

STOCK_ARCHITECTURE = STOCK["architectures"][0]
# No model fits these, so they are refused wherever that part of its shape is known.
_IMPOSSIBLE = {"length": ("max-model-len", 1 << 40), "heads": ("tensor-parallel-size", 1009)}
_CHOOSING_THE_CONFIG = (
    "hf-overrides",
    "hf-config-path",
    "trust-remote-code",
    "model-impl",
    "runner",
)


def stock(like: SetUp) -> SetUp:
    """Return a small, common model with no flags, which every vLLM starts."""
    served = Served(ModelFacts("org/stock", STOCK))
    return SetUp("org/stock", {}, served, like.accelerator, chip=like.chip)


def unread_parts(refusal_of: Refusal, set_up: SetUp) -> list[str]:
    """Return the parts of the model's shape that its flags depend on, and that no rule can see."""
    flags = {name: set_up.flags[name] for name in _CHOOSING_THE_CONFIG if name in set_up.flags}
    bare = SetUp(
        set_up.model,
        flags,
        replace(set_up.served, draft=None),
        set_up.accelerator,
        chip=set_up.chip,
    )

    def is_unread(part: str) -> bool:
        return not refusal_of(replace(bare, flags=flags | dict([_IMPOSSIBLE[part]])))

    if given := [part for part, (flag, _) in _IMPOSSIBLE.items() if set_up.flags.get(flag, 1) != 1]:
        return list(filter(is_unread, given))
    return ["shape"] if all(map(is_unread, _IMPOSSIBLE)) else []
