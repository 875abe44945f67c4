"""Tell the answers of a broken server from those of a sound one, however small its model."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence

from vllm_images.measuring.client import Reply
from vllm_images.measuring.prompts import BUILT_IN
from vllm_images.measuring.workload import Workload

_LOOP = re.compile(r"(\S{1,16}?\s*(?:\S{1,16}?\s*)??)\1{7,}")  # of one or two words
_LAYOUT = re.compile(r"[-=_*#~.|:─━\s]+")  # of a rule or a table, which repeats by right
_LAST_CHARACTERS = 2000
_FEW_TOKENS = 8  # which may all go on a model's own markup
_MANY_SCRIPTS = 5


def faults(workload: Workload, replies: Sequence[Reply]) -> Iterator[str]:
    """Yield what is wrong with each answer."""
    for prompt, reply in zip(workload.prompts, replies, strict=True):
        if reply.is_refusal:
            yield from [f"for {prompt.origin}, {reply.complaint}"] if prompt.expect else []
            continue
        choice = reply.pick("choices", 0)
        message = choice.get("message") or {"content": choice.get("text")}
        calls = [each.get("function", {}) for each in message.get("tool_calls") or ()]
        answer = (message.get("content") or "") + "".join(
            f"{v} " for c in calls for v in c.values()
        )
        whole = (message.get("reasoning") or message.get("reasoning_content") or "") + answer
        fault = None if prompt.expect else degeneracy(whole, is_english=prompt in BUILT_IN)
        if not whole.strip() and workload.max_tokens >= _FEW_TOKENS:
            fault = "is empty"
        if lacking := [each for each in prompt.expect if each not in answer]:
            is_cut = choice.get("finish_reason") == "length"
            fault = f"lacks {json.dumps(lacking[0])}{', and was cut by --max-tokens' * is_cut}"
        if fault:
            yield f"the answer to {prompt.origin} {fault}: {whole[:80]!r}"


def degeneracy(text: str, is_english: bool = True) -> str | None:
    """Say how a text looks like what a broken kernel gives. A dull or wrong one passes."""
    end = text.strip()[-_LAST_CHARACTERS:]
    if len(end) >= _FEW_TOKENS and not re.search(r"\w", end) and (is_english or len(set(end)) < 3):
        return "has no word in it"
    if len(end) >= _FEW_TOKENS and 5 * end.count("\ufffd") > len(end):
        return "is not text"
    for loop in _LOOP.finditer(end + " "):
        if 2 * len(loop[0]) > len(end) and len(loop[0]) >= 16 and not _LAYOUT.fullmatch(loop[0]):
            return f"only repeats {loop[1].strip()!r}"
    scripts = {unicodedata.name(each, "?").split()[0] for each in end if each.isalpha()}
    return "jumbles scripts" if is_english and len(scripts) >= _MANY_SCRIPTS else None
