"""Turn the lock's commits into vLLM's revision flags, for whichever models a command names."""

from __future__ import annotations

from .argv import SPECULATIVE, json_or_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    # By repository: its `revision`, and the `code_revision` of remote code that is kept elsewhere
    Commits = Mapping[str, Mapping[str, str]]

WITHOUT_DRAFT = ("ngram", "[ngram]", "ngram_gpu", "suffix", "custom_class")


def revision_flags(model: object, flags: Mapping[str, Any], commits: Commits) -> dict[str, Any]:
    """Return the flags to add or replace. A revision that is already set stays."""
    # vLLM would look for the model's commit in the repository of --hf-config-path too.
    is_free = "revision" not in flags and flags.get("hf-config-path", model) == model
    own = commits.get(str(model), {}) if is_free else {}
    found: dict[str, Any] = {key.replace("_", "-"): each for key, each in own.items()}
    tokenizer = flags.get("tokenizer") or model
    if tokenizer != model and "revision" not in flags:
        # Without its own, a tokenizer gets the model's revision.
        commit = commits.get(str(tokenizer), {}).get("revision")
        found |= {"tokenizer-revision": commit or "main"} if commit or own else {}
    found = {name: value for name, value in found.items() if name not in flags}
    draft = flags.get(SPECULATIVE)
    draft = json_or_text(draft) if isinstance(draft, str) else draft
    if isinstance(draft, dict) and draft and "revision" not in draft:
        # A draft in the model's own checkpoint does not take the model's revision.
        pins = commits.get(str(draft["model"]), {}) if draft.get("model") else own
        if pins and draft.get("method") not in WITHOUT_DRAFT:
            found[SPECULATIVE] = draft | {k: v for k, v in pins.items() if k not in draft}
    return found


def usable(commits: Commits, env: Mapping[str, str]) -> Commits:
    """ModelScope has the same names, with other commits."""
    return {} if env.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true") else commits
