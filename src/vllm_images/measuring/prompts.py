"""Hold the built-in prompts, and read a user's own."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images.catalog.text import read_text
from vllm_images.errors import BadInput, Where, shown

_LARGEST_FILE = 64 << 20
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_LIKE_JSON = re.compile(r"""\s*(\[\s*)?\{\s*["'“‘]""")
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
# These change what the model reads. Sampling is the same for every prompt, so its keys are ignored.
_KEPT = ("tools", "tool_choice", "chat_template_kwargs")


class Prompt(NamedTuple):
    origin: str
    body: dict[str, Any]  # its part of a chat request
    expect: tuple[str, ...] = ()  # texts that its answer must hold


def plain(origin: str, text: str) -> Prompt:
    return Prompt(origin, {"messages": [{"role": "user", "content": text}]})


BUILT_IN = tuple(
    plain(f"the built-in {kind} prompt", text)
    for kind, text in {
        "science": "Explain to a curious teenager why the sea has two high tides a day.",
        "story": "Write the opening of a story about a night ferry that arrives a year late.",
        "code": "Write a Python function that merges overlapping date ranges, with two tests.",
        "arithmetic": (
            "A tank of 900 litres fills at 35 litres a minute and leaks 5 litres a minute. "
            "It starts a third full. Work out, step by step, when it overflows."
        ),
        "editing": (
            "Correct the spelling and give back the whole text: The libary will be closed on "
            "Wensday while the heating is repared. Books that are due on that day can be returned "
            "untill Friday without a fine, and the reading group will meet in the town hall."
        ),
        "extraction": (
            "Turn this into a JSON list with the keys name, city and seats: Amara booked four "
            "seats in Lagos, Jonas booked two in Bergen, and Mei booked seven in Taipei."
        ),
    }.items()
)


def read_prompts(path: Path) -> tuple[Prompt, ...]:
    """Read a prompt from each plain line, each JSON value, or each item of a JSON list."""
    text = read_text(path, _LARGEST_FILE)
    lines = [(Where(path, at), line.strip()) for at, line in enumerate(text.split("\n"), 1)]
    if path.suffix.lower() in _JSON_SUFFIXES or _LIKE_JSON.match(text):
        prompts = [_from_json(where, value) for where, value in _json_values(path, text)]
    else:
        prompts = [_from_line(where, line) for where, line in lines if line]
    if not prompts:
        raise BadInput(f"{shown(path)} has no prompts; write one on each line")
    return tuple(prompts)


def _from_line(where: Where, line: str) -> Prompt:
    if _LIKE_JSON.match(line) and '"messages"' in line:
        raise where.error(
            "this line is JSON, but the lines above are plain text; use one format in a file"
        )
    return plain(str(where), line)


def _json_values(path: Path, text: str) -> Iterator[tuple[Where, Any]]:
    if re.fullmatch(r"(?s)\s*\[.*\]\s*", text):  # the items are read one by one, for their lines
        text = text.replace("[", " ", 1).rstrip()[:-1]
    end, line, counted = 0, 1, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise Where(path, line).error(f"what starts here is not JSON: {error}") from None
        yield Where(path, line), value


def _from_json(where: Where, value: Any) -> Prompt:
    record = value if isinstance(value, dict) else {"prompt": value}
    expect = record.get("expect")
    expect = expect if isinstance(expect, list) else [] if expect is None else [expect]
    if not all(type(each) in (str, int) and str(each).strip() for each in expect):
        raise where.error('"expect" takes text that the answer must hold, or a list of such texts')
    return _asked(where, record)._replace(expect=tuple(map(str, expect)))


def _asked(where: Where, record: dict[str, Any]) -> Prompt:
    if "messages" not in record and isinstance(text := record.get("prompt"), str) and text.strip():
        return plain(str(where), text)
    messages = record.get("messages")
    if not isinstance(messages, list):
        raise where.error('expected a list under "messages", or text under "prompt"')
    for number, message in enumerate(messages, 1):
        has_role = isinstance(message, dict) and isinstance(message.get("role"), str)
        if not has_role or not message.keys() & {"content", "tool_calls"}:
            raise where.error(f'message {number} needs a "role" and a "content"')
        # A chat template would write "User" into the prompt as it is, or skip the message.
        if not re.fullmatch(r"[a-z_]+", role := message["role"]):
            raise where.error(f'message {number} has the role {role!r}; write it as in "user"')
    while messages and messages[-1]["role"] == "assistant":  # a saved chat ends with its answer
        messages.pop()
    if not messages:
        raise where.error("there is no message to answer")
    kept = {key: record[key] for key in _KEPT if record.get(key)}
    return Prompt(str(where), {"messages": messages, **kept})
