"""Find every refusal of a set-up, and the setting that each is about, by taking settings away."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from vllm_images.check.evaluation import Raised
from vllm_images.check.model.set_up import SetUp
from vllm_images.models.facts import ModelFacts
from vllm_images.runtime.serving.argv import SPECULATIVE

Refusal = Callable[[SetUp], Raised | None]


def refusals(refusal_of: Refusal, set_up: SetUp) -> Iterator[tuple[Raised, str | None]]:
    """Yield each refusal with its setting, or with None if it stays when all are taken away.

    The search goes on with that setting unknown, as its default might be refused where it is not.
    """
    seen: set[object] = set()
    while True:
        is_doubted = any(each.startswith(f"--{SPECULATIVE}") for each in set_up.doubted)
        if is_doubted and seen and not refusal_of(set_up):
            set_up = set_up.without(f"--{SPECULATIVE}")  # an unknown draft hides the model's rules
        if not (refusal := refusal_of(set_up)) or _rule(refusal) in seen:
            return
        seen.add(_rule(refusal))
        blamed = _blamed(refusal_of, set_up, refusal)
        yield refusal, blamed[-1] if blamed else None
        unread = replace(set_up.served, model=ModelFacts(set_up.model))
        set_up = set_up.doubting(*blamed) if blamed else replace(set_up, served=unread)


def _blamed(refusal_of: Refusal, set_up: SetUp, refusal: Raised) -> list[str]:
    def is_lifted(changed: SetUp) -> bool:
        return _rule(refusal_of(changed)) != _rule(refusal)

    suspects = sorted(set_up.settings, key=lambda each: _suspicion(each, refusal))
    if not is_lifted(set_up.without(*suspects)):
        return []
    for each in suspects:
        # Without it, an earlier refusal may only hide this one. With it unknown, none can.
        if is_lifted(set_up.doubting(each)) and is_lifted(set_up.without(each)):
            return [each]
    # Any of several settings is enough to be refused.
    counts = range(1, len(suspects) + 1)
    return suspects[: next(n for n in counts if is_lifted(set_up.without(*suspects[:n])))]


def _rule(refusal: Raised | None) -> object:
    """Pydantic refuses all of a config's fields at one place, and names the field first."""
    return refusal and (refusal.place, refusal.error.message.partition(" ")[0].rstrip("0123456789"))


def _suspicion(subject: str, refusal: Raised) -> tuple[int, ...]:
    """Put first the setting that the message names first, and then the one that was read last."""
    name = re.sub(r"[- ]", "_", subject.lower().lstrip("-").rpartition(".")[2])
    at = re.sub(r"[- ]", "_", refusal.error.message.lower()).find(name) if "_" in name else -1
    if at >= 0:
        return 0, at, -len(name)
    return (
        (1, refusal.clues.index(name)) if name in refusal.clues and "_config" not in name else (2,)
    )
