"""`show`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

import typer

from vllm_images.catalog.document import Node
from vllm_images.cli.options import AsJson, Target
from vllm_images.cli.output import print_json, print_table
from vllm_images.cli.targets import summary
from vllm_images.cli.workspace import Workspace


def show(context: typer.Context, target: Target, as_json: AsJson = False) -> None:
    """Show one target resolved: each value, where it came from, and the command."""
    workspace: Workspace = context.obj
    plan = workspace.plan(target)
    values = list(_leaves(plan.recipe.origin, ""))
    if as_json:
        origins = [
            {"key": key, "value": node.plain(), "from": str(node.where)} for key, node in values
        ]
        resolved = {"env": plan.env, "command": plan.command, "plan": plan.hash, "values": origins}
        return print_json(summary(plan.recipe) | resolved)
    rows = [[key, str(node.where), " ".join(str(node.plain()).split())] for key, node in values]
    print_table([["KEY", "FROM", "VALUE"], *rows])
    print(f"\n{command_text(plan.command)}")
    return None


def command_text(command: list[str]) -> str:
    """For a shell, a flag to a line."""
    words = (
        f"\\\n  {shlex.quote(word)}" if word.startswith("--") else shlex.quote(word)
        for word in command
    )
    return " ".join(words)


def _leaves(node: Node, key: str) -> Iterator[tuple[str, Node]]:
    if node.value and isinstance(node.value, dict):
        for name, child in node.value.items():
            yield from _leaves(child, f"{key}.{name}" if key else name)
    elif node.value and isinstance(node.value, list):
        for item in node.value:
            yield from _leaves(item, key)
    else:
        yield key, node
