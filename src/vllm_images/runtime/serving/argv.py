"""Work out the serve argv from the baked settings and the overrides.

The launcher imports this on every start, so it imports only what it must.
"""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

SPECULATIVE = "speculative-config"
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
_REPEATED = ("middleware",)  # one value each time the flag is given


class UsageError(Exception):
    pass


def serve_argv(model: str | None, flags: Mapping[str, Any]) -> list[str]:
    argv = ["vllm", "serve", *([model] if model else [])]
    for name, value in flags.items():
        argv += _words(name, value)
    return argv


def override(
    model: str,
    baked: Mapping[str, Any],
    arguments: Sequence[str],
    read_config: Callable[[str], Mapping[str, Any]] = lambda _: {},
) -> tuple[str | None, dict[str, Any]]:
    """Return the model and flags. Arguments beat a --config file, which beats the baked ones."""
    given_model, given = split_arguments(arguments)
    from_file: Mapping[str, Any] = {}
    for name, _, values in given:
        if name == "config":
            from_file = read_config(_single(name, values))
    if any("." in name for name in from_file):
        # vLLM would make a whole JSON flag of such keys alone, so the file is applied here.
        kept = {name: from_file[name] for name in from_file if name != "model" or not given_model}
        others = [flag for flag in given if flag[0] != "config"]
        given, from_file = split_arguments(serve_argv(None, kept)[2:])[1] + others, {}
    flags = {k: v for k, v in baked.items() if k not in from_file and f"no-{k}" not in from_file}
    seen = set()
    # Single keys go last, so that they land in the final value wherever they were typed.
    for name, keys, values in sorted(given, key=lambda flag: bool(flag[1])):
        if name == "model":
            given_model = _single(name, values)
        elif name == "unset":
            _unset(_single(name, values), flags, from_file)
        elif keys:
            current = flags.get(name) if name in flags else from_file.get(name)
            flags[name] = _with_key(name, current, keys, _single(".".join([name, *keys]), values))
        elif name.startswith("no-") and not values:
            flags[name[3:]] = False
        elif name in _REPEATED and name in seen:
            flags[name] = [*flags.get(name, []), *values]
        else:
            flags[name] = values if name in _REPEATED or len(values) > 1 else (*values, True)[0]
        seen.add(name)
    return given_model or (None if "model" in from_file else model), flags


def split_arguments(
    arguments: Sequence[str],
) -> tuple[str | None, list[tuple[str, list[str], list[str]]]]:
    """Return a leading model, and each flag as (name, keys after the dots, values)."""
    model = None
    flags: list[tuple[str, list[str], list[str]]] = []
    for argument in arguments:
        if flags and flags[-1][0] == "unset" and not flags[-1][2]:
            flags[-1][2].append(argument)  # takes "--flag" as well as "flag"
        elif argument[:2] == "-O" and "." not in argument:
            level = argument[2:].lstrip("=")
            flags.append(("optimization-level", [], [level] if level else []))
        elif _is_flag(argument):
            spelling, equals, value = argument.partition("=")
            flags.append((*flag_name(spelling), [value] if equals else []))
        elif flags:
            flags[-1][2].append(argument)
        elif model is None:
            model = argument
        else:
            raise UsageError(f"{argument!r} follows the model {model!r}, but is not a flag")
    return model, flags


def flag_name(spelling: str) -> tuple[str, list[str]]:
    """Return the one name for every spelling of a flag, and the keys after its dots."""
    name, *keys = spelling.split(".")
    if name[:1] == "-" and name[:2] != "--":
        return ALIASES.get(name, name), keys
    name = name.removeprefix("--").replace("_", "-")
    return (SPECULATIVE, [SPECULATIVE_FLAGS[name]]) if name in SPECULATIVE_FLAGS else (name, keys)


def _words(name: str, value: Any) -> list[str]:
    flag = name if name.startswith("-") else f"--{name}"
    if isinstance(value, bool):
        return [flag, json.dumps(value)] if "." in name else [flag if value else f"--no-{name}"]
    items = value if isinstance(value, list) and name not in _JSON_LISTS else [value]
    words = [
        each if isinstance(each, str) else json.dumps(each, separators=(",", ":")) for each in items
    ]
    if name in _REPEATED:
        return [part for word in words for part in (flag, word)]
    if len(words) == 1 and _is_flag(words[0]):
        return [f"{flag}={words[0]}"]
    return [flag, *words] if words else []


def _is_flag(argument: str) -> bool:
    body = argument[2:] if argument[:2] == "--" else argument[1:]
    return argument[:1] == "-" and body[:1].isalpha() and " " not in body.partition("=")[0]


def _single(name: str, values: list[str]) -> str:
    if len(values) != 1:
        raise UsageError(f"--{name} takes one value, not {len(values)}")
    return values[0]


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _mapping(name: str, value: Any) -> dict[str, Any]:
    parsed = json_or_text(value) if isinstance(value, str) else {} if value is None else value
    if not isinstance(parsed, dict):
        raise UsageError(f"--{name} is not a JSON object, so it has no keys to change")
    return dict(parsed)


def _with_key(name: str, current: Any, keys: list[str], text: str) -> dict[str, Any]:
    mapping = _mapping(name, current)
    key = keys[0].replace("-", "_") if name == SPECULATIVE else keys[0]
    if len(keys) > 1:
        mapping[key] = _with_key(f"{name}.{key}", mapping.get(key), keys[1:], text)
    elif key.endswith("+"):  # vLLM's way to add to a list
        earlier = mapping.get(key[:-1])
        mapping[key[:-1]] = [*(earlier if isinstance(earlier, list) else []), *text.split(",")]
    else:
        mapping[key] = json_or_text(text)
    return mapping


def _unset(spelling: str, flags: dict[str, Any], from_file: Mapping[str, Any]) -> None:
    name, keys = flag_name(spelling)
    name = name.removeprefix("no-")
    if name in from_file and name not in flags:
        raise UsageError(f"--unset {spelling}: the --config file sets it; remove it there")
    holder, path = flags, [name, *keys]
    for key in path[:-1]:
        holder[key] = _mapping(key, holder.get(key))
        holder = holder[key]
    if holder.pop(path[-1], None) is None:
        known = ", ".join(holder) or "nothing"
        raise UsageError(f"--unset {spelling}: it is not set. What is set: {known}")
