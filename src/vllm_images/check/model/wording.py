"""Word one of vLLM's refusals."""

from vllm_images.check.evaluation.values import Raised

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
