"""Word one of vLLM's refusals as a problem with the setting that it is about."""

import re

from vllm_images.check.evaluation.values import Raised
from vllm_images.check.model.set_up import SetUp
from vllm_images.runtime.serving.argv import SPECULATIVE

MODEL, DRAFT = "serve.model", f"--{SPECULATIVE}.model"
_LONGEST = 400  # some list every architecture that vLLM has


def message(refusal: Raised) -> str:
    text = " ".join(refusal.error.message.encode(errors="replace").decode().split())
    text = text if len(text) <= _LONGEST else f"{text[:_LONGEST].rpartition(' ')[0]} …"
    if _is_of_draft(refusal):
        text = f"for the draft: {text}"
    return f"{text} ({refusal.place})" if refusal.place else text


def _is_of_draft(refusal: Raised) -> bool:
    """Tell whether a check that speaks of "this model" was made of the draft."""
    owners = [name.partition(".")[0] for name in refusal.callers]
    return "SpeculativeConfig" in owners and "ModelConfig" in owners


def subject(refusal: Raised, set_up: SetUp) -> str:
    """Return the setting that the message names first, or else the one that was read last."""
    if refusal.flag:
        return f"--{refusal.flag}"
    settings = {name.replace("-", "_"): f"--{name}" for name in set_up.flags}
    keys = {key: f"--{SPECULATIVE}.{key}" for key in set_up.speculation}
    is_speculative = any(name.startswith("SpeculativeConfig") for name in refusal.callers)
    settings = {**keys, **settings} if not is_speculative else {**settings, **keys}
    text = re.sub(r"[- ]", "_", refusal.error.message.lower())
    named = sorted((text.find(name), -len(name), name) for name in settings if "_" in name)
    clues = [*(name for at, _, name in named if at >= 0), *refusal.clues]
    fallback = f"--{SPECULATIVE}" if is_speculative else MODEL
    return next((settings[name] for name in clues if name in settings), fallback)
