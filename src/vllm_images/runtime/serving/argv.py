"""Turn the words of a `vllm serve` command into flags, and flags back into words.

The launcher imports this on every start, so it imports only what it must.
"""

from __future__ import annotations

import json

from .arity import arity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

SPECULATIVE = "speculative-config"
NO_MODEL = "this image has no model of its own; give one as its first argument, then any flags"
SPECULATIVE_FLAGS = {
    "spec-method": "method",
    "spec-model": "model",
    "spec-tokens": "num_speculative_tokens",
}
ALIASES = {
    "-ac": "attention-config",
    "-asc": "api-server-count",
    "-cc": "compilation-config",
    "-dc": "diffusion-config",
    "-dcp": "decode-context-parallel-size",
    "-dp": "data-parallel-size",
    "-dpa": "data-parallel-address",
    "-dpb": "data-parallel-backend",
    "-dpe": "data-parallel-external-lb",
    "-dph": "data-parallel-hybrid-lb",
    "-dpl": "data-parallel-size-local",
    "-dpm": "data-parallel-multi-port-external-lb",
    "-dpn": "data-parallel-rank",
    "-dpp": "data-parallel-rpc-port",
    "-dpr": "data-parallel-start-rank",
    "-ep": "enable-expert-parallel",
    "-n": "nnodes",
    "-pcp": "prefill-context-parallel-size",
    "-pp": "pipeline-parallel-size",
    "-q": "quantization",
    "-r": "node-rank",
    "-sc": SPECULATIVE,
    "-tp": "tensor-parallel-size",
}
_JSON_LISTS = ("allowed-origins", "allowed-methods", "allowed-headers")
REPEATED = ("middleware",)  # one value each time the flag is given


class UsageError(Exception):
    pass


class Given:
    """This is one flag as somebody typed it."""

    def __init__(self, argument: str) -> None:
        self.spelling, equals, value = argument.partition("=")
        if self.spelling[:2] == "-O" and "." not in self.spelling:  # -O3, -O=3 or -O 3
            value = argument[2:].lstrip("=")
            self.spelling, equals = "--optimization-level", "=" if value else ""
        self.name, self.keys = flag_name(self.spelling)
        self.values = [value] if equals else []
        self.is_dotted = "." in self.spelling
        self.takes_any_word = self.is_dotted or self.name == "unset"  # even one like a flag
        self.arity = 1 if equals or self.takes_any_word else arity(self.name)

    @property
    def value(self) -> str:
        if len(self.values) != 1:
            raise UsageError(f"{self.spelling} takes one value, not {len(self.values)}")
        return self.values[0]

    def words(self, values: Sequence[str]) -> list[str]:
        """Return the flag with these values, which vLLM will read as it would the typed ones."""
        return _joined(self.spelling if self.is_dotted else _dashed(self.name), list(values))


def serve_argv(model: str | None, flags: Mapping[str, Any]) -> list[str]:
    argv = ["vllm", "serve", *([model] if model else [])]
    for name, value in flags.items():
        argv += _words(name, value)
    return argv


def split_arguments(arguments: Sequence[str]) -> tuple[str | None, list[Given]]:
    """Return the model, wherever it stands among the flags, and each flag with its values."""
    models: list[str] = []
    flags: list[Given] = []
    for at, argument in enumerate(arguments):
        last = flags[-1] if flags else None
        if last and last.takes_any_word and not last.values:
            last.values.append(argument)
        elif argument == "--":
            models += arguments[at + 1 :]
            break
        elif _is_flag(argument):
            flags.append(Given(argument))
        elif _holds_flags(argument) and not (last and last.arity != 0 and not last.values):
            raise UsageError(f"{argument!r} is one word; leave out the quotes around it")
        elif last and (models or last.arity is None or len(last.values) < last.arity):
            last.values.append(argument)
        elif last and last.arity == 0 and argument.lower() in ("true", "false", "0", "1"):
            raise UsageError(f"{last.spelling} takes no value; leave {argument} out")
        else:
            models.append(argument)
    if len(models) > 1:
        raise UsageError(f"{models[1]!r} follows the model {models[0]!r}, but is not a flag")
    return (models[0] if models else None), flags


def flag_name(spelling: str) -> tuple[str, list[str]]:
    """Return the one name for every spelling of a flag, and the keys after its dots."""
    name, *keys = spelling.split(".")
    if name[:1] == "-" and name[:2] != "--":
        return ALIASES.get(name, name), keys
    name = name.removeprefix("--").replace("_", "-")
    return (SPECULATIVE, [SPECULATIVE_FLAGS[name]]) if name in SPECULATIVE_FLAGS else (name, keys)


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _words(name: str, value: Any) -> list[str]:
    flag = _dashed(name)
    if isinstance(value, bool):
        return [flag, json.dumps(value)] if "." in name else [flag if value else f"--no-{name}"]
    items = value if isinstance(value, list) and name not in _JSON_LISTS else [value]
    words = [
        each if isinstance(each, str) else json.dumps(each, separators=(",", ":")) for each in items
    ]
    if name in REPEATED:
        return [part for word in words for part in _joined(flag, [word])]
    return _joined(flag, words) if words else []


def _dashed(name: str) -> str:
    return name if name.startswith("-") else f"--{name}"


def _joined(flag: str, values: list[str]) -> list[str]:
    """Make one word of a flag and a value that vLLM would otherwise take for another flag."""
    value = values[0] if len(values) == 1 else ""
    is_plain = value[1:].isdecimal() or (" " in value and not {".", "="} & set(value))
    return (
        [f"{flag}={value}"] if value[:1] == "-" and value[1:] and not is_plain else [flag, *values]
    )


def _is_flag(argument: str) -> bool:
    body = argument[2:] if argument[:2] == "--" else argument[1:]
    return argument[:1] == "-" and body[:1].isalpha() and " " not in body.partition("=")[0]


def _holds_flags(argument: str) -> bool:
    words = argument.split()
    return len(words) > 1 and (_is_flag(words[0]) or _is_flag(words[1]))
