"""`list`."""

from __future__ import annotations

from typing import Any

import typer

from vllm_images.catalog.recipes import Recipe
from vllm_images.cli.options import AsJson
from vllm_images.cli.output import print_json, print_table
from vllm_images.cli.workspace import Workspace
from vllm_images.runtime.serving.argv import SPECULATIVE


def list_targets(context: typer.Context, as_json: AsJson = False) -> None:
    """List the targets."""
    workspace: Workspace = context.obj
    targets = [summary(workspace.catalog.recipe(name)) for name in workspace.project.targets]
    if as_json:
        return print_json({"targets": targets})
    rows = [["TARGET", "HARDWARE", "MODEL", "SPECULATIVE", "RUN ON IT", "EVIDENCE"]]
    for each in targets:
        evidence = each["evidence"]
        cells = [each[key] for key in ("target", "hardware", "model", "speculative")]
        cells += ["yes" if evidence["ran_on_hardware"] else "no", evidence["source"]]
        rows.append([str(cell or "-") for cell in cells])
    return print_table(rows)


def summary(recipe: Recipe) -> dict[str, Any]:
    values, server = recipe.values, recipe.server
    return {
        "target": recipe.name,
        "description": values.description,
        "hardware": values.hardware,
        "platform": values.platform,
        "base": values.base,
        "model": server and server.model,
        "speculative": server and server.flags.get(SPECULATIVE, {}).get("method"),
        "patches": list(dict.fromkeys(values.patches)),
        "evidence": dict(values.evidence),
    }
