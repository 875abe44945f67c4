"""Write a recipe's flags as files for vLLM's own `--config`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from vllm_images.catalog.process import Server
from vllm_images.catalog.recipes import Recipe
from vllm_images.runtime.serving.argv import REPEATED, serve_argv

_HEADING = "# The baked flags, for `vllm serve --config`. Written by vllm-images.\n"


def config_files(recipe: Recipe) -> dict[str, bytes]:
    """Return them by path: serve.yaml, and one for each profile."""
    return {
        f"profiles/{each.profile}.yaml" if each.profile else "serve.yaml": _text(
            recipe, each, server
        )
        for each in recipe.variants
        if (server := each.server)
    }


def _not_carried(recipe: Recipe, variant: Recipe) -> Iterator[str]:
    """Yield what only our launcher does for this way of serving."""
    usual, own = recipe.values.env, variant.values.env
    for name in sorted(name for name in usual.keys() | own if usual.get(name) != own.get(name)):
        yield f"set {name}={json.dumps(own[name])}" if name in own else f"unset {name}"
    yield from (f"source {json.dumps(script)}" for script in variant.values.serve.source)
    for name, value in variant.flags.items():
        if not _fits(name):
            yield f"pass {json.dumps(serve_argv(None, {name: value})[2:])}"


def _fits(name: str) -> bool:
    """vLLM reads no file that another names, and puts two dashes before each key."""
    return name != "config" and not name.startswith("-")


def _text(recipe: Recipe, variant: Recipe, server: Server) -> bytes:
    steps = "".join(f"#   {each}\n" for each in _not_carried(recipe, variant))
    lacking = steps and f"# Flags cannot do this, so whatever starts vLLM must:\n{steps}"
    return f"{_HEADING}{lacking}{as_yaml(server.model, server.pinned)}".encode()


def as_yaml(model: str, flags: Mapping[str, Any]) -> str:
    entries: dict[str, Any] = {"model": model}
    for name, value in flags.items():
        entries |= _entries(name, value) if _fits(name) else {}
    return yaml.safe_dump(entries, sort_keys=False, width=1 << 20)


def _entries(name: str, value: Any) -> dict[str, Any]:
    """Return the keys that every release turns into the very words of our own command.

    Early ones ignore `false`, and misread a mapping. A key that is `true` becomes one whole word.
    """
    flag, *values = words = serve_argv(None, {name: value})[2:] or [""]
    if len(words) == 1:
        return {flag.removeprefix("--"): True} if flag else {}
    if name in REPEATED:
        return {f"{name}={each}": True for each in (value if isinstance(value, list) else [value])}
    if len(values) > 1:
        return {name: values}
    return {name: value if type(value) in (int, float) else values[0]}
