"""`check`."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Annotated

import typer

from vllm_images import progress
from vllm_images.check import report
from vllm_images.check.python.outliner import cached_outliner
from vllm_images.check.result import Result
from vllm_images.check.result import check as check_one
from vllm_images.cli.against import Opener, Sources
from vllm_images.cli.options import AsJson, Targets
from vllm_images.cli.output import print_json, print_table
from vllm_images.cli.workspace import Workspace
from vllm_images.errors import BadInput
from vllm_images.oci.streams import in_parallel
from vllm_images.plan.model import Plan

_PARALLEL_SOURCES = 10
_SOURCE_HELP = "vllm==0.35.0, 'vllm>=0.24', vllm==latest, a wheel, a directory or an image."


def check(
    context: typer.Context,
    targets: Targets = None,
    against: Annotated[list[str] | None, typer.Option(metavar="SOURCE", help=_SOURCE_HELP)] = None,
    companions: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="SOURCE", help="A companion, such as vllm-ascend==0.18.0."),
    ] = None,
    as_json: AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
) -> None:
    """Judge patches and serve settings against a base or a release, with no build."""
    workspace: Workspace = context.obj
    results = check_plans(workspace, workspace.plans(targets), against or [], companions or [])
    if as_json:
        print_json(report.as_json(results))
    elif markdown:
        print(report.as_markdown(results))
    else:
        print_results(results)
    raise typer.Exit(0 if all(result.ok for result in results) else 1)


def check_plans(
    workspace: Workspace, plans: Sequence[Plan], against: Sequence[str], companions: Sequence[str]
) -> list[Result]:
    """By target, then by source. With nothing to check against, each plan's own base is used."""
    outliner = cached_outliner(workspace.cache)
    with progress.transfers() as transfer:
        sources = Sources(workspace, plans, transfer)
        columns = [opener for typed in against for opener in sources.openers(typed)]
        beside = []
        for typed in companions:
            opener, *more = sources.openers(typed)
            if more:
                raise BadInput(f"--with takes one release, and {typed} matches several")
            beside += [opener(plan) for plan in plans[:1]]

        def column(opener: Opener) -> list[Result]:
            return [
                check_one(plan, opener(plan).with_companions(beside), outliner) for plan in plans
            ]

        found = in_parallel(column, columns or [sources.image], _PARALLEL_SOURCES)
    for first, *_ in filter(None, found):
        if not any(map(first.source.tree.has_package, sources.packages)):
            raise BadInput(f"{first.source.label} holds no vllm, so nothing could be checked")
    return [result for row in zip(*found, strict=True) for result in row]


def print_results(results: Sequence[Result]) -> None:
    print_table(report.grid(results), fold=True)
    for heading, text in report.notes(results):
        print(f"\n{heading}\n{textwrap.indent(text, '    ')}")
