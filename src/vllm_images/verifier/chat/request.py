"""The host and the image agree on these for the `chat` check."""

from collections.abc import Mapping
from typing import Any, TypedDict

NAME = "chat"
FOLDER = "/vllm-images-chat"
REQUEST_FILE = f"{FOLDER}/request.json"
PARSERS = ("tool-call-parser", "reasoning-parser")
FILES = ("chat-template", "tool-parser-plugin", "reasoning-parser-plugin")
_DECIDING = (
    *PARSERS,
    *FILES,
    "enable-auto-tool-choice",
    "chat-template-content-format",
    "default-chat-template-kwargs",
    "revision",
    "tokenizer",
    "tokenizer-mode",
    "tokenizer-revision",
    "trust-remote-code",
)
TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "get_forecast",
        "description": "Get the weather forecast for a city.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "The city's name."},
                "days": {"type": "integer", "description": "How many days."},
            },
            "required": ["city", "days"],
        },
    },
}
QUESTION = {"role": "user", "content": "What will the weather be in Lisbon over the next 3 days?"}


class Case(TypedDict):
    profile: str | None
    folder: str  # with the model's small files
    settings: dict[str, Any]  # what `settings` gives for the recipe


def settings(model: str, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that decides the outcome, besides the image and the model's files."""
    return {"model": model} | {name: flags[name] for name in _DECIDING if name in flags}
