"""Define `check` and `lock`."""

import textwrap
from typing import Annotated

import typer

from vllm_images.check.ranges import split_title
from vllm_images.check.report import Report
from vllm_images.check.tables import Table
from vllm_images.cli.options import REPORTER, AsJson, Markdown, Registry, Targets, project_of
from vllm_images.cli.output import is_too_wide, print_json, print_table

_SOURCE_HELP = (
    "vllm==0.35.0, 'vllm>=0.24', vllm==latest, vllm==nightly, a wheel, a directory or an image."
)


def check(
    context: typer.Context,
    targets: Targets = None,
    against: Annotated[list[str] | None, typer.Option(metavar="SOURCE", help=_SOURCE_HELP)] = None,
    patches: Annotated[
        list[str] | None,
        typer.Option("--patch", metavar="NAME", help="A patch to check alone, with no recipe."),
    ] = None,
    companions: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="SOURCE", help="A companion, such as vllm-ascend==0.18.0."),
    ] = None,
    registry: Registry = None,
    as_json: AsJson = False,
    markdown: Markdown = False,
) -> None:
    """Check that the patches apply and vLLM accepts the settings, with no build and no GPU."""
    from vllm_images.operations.check import check

    project = project_of(context, registry)
    report = project.perform(
        check,
        *targets or (),
        against=against or (),
        companions=companions or (),
        patches=patches or (),
    )
    found = (
        (e.severity, result.origin(e), f"{e.subject}: {e.message}")
        for result in report.results
        for e in result.problems
    )
    for finding in dict.fromkeys(found):
        REPORTER.annotate(*finding)
    if as_json:
        print_json(report.as_json())
    elif markdown:
        print(report.as_markdown())
    else:
        _print_report(report)
    raise typer.Exit(0 if report.ok else 1)


def lock(
    context: typer.Context,
    targets: Targets = None,
    update: Annotated[
        bool,
        typer.Option(
            "--update",
            help="Pin the newest base image, packages and model commits, and check the result.",
        ),
    ] = False,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="HOST/PREFIX", help="Copy each base here, and build on the copy."),
    ] = None,
    no_index: Annotated[
        bool, typer.Option("--no-index", help="Read no layers; a first build then reads them all.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Pin each base, package and model in vllm-images.lock, and write the Dockerfiles."""
    from vllm_images.operations.lock import lock

    locked = project_of(context).perform(
        lock, *targets or (), update=update, mirror=mirror, index=not no_index
    )
    if as_json:
        bases = [each._asdict() for each in locked.bases]
        installs = {name: list(map(dict, wheels)) for name, wheels in locked.installs.items()}
        models = [each._asdict() for each in locked.models]
        print_json(
            {"bases": bases, "installs": installs, "models": models} | locked.report.as_json()
        )
    else:
        for each in locked.bases:
            was = f"{each.previous} -> " if each.state == "moved" else ""
            print(f"{each.state} {each.base} ({each.platform}) {was}{each.digest}")
        for model in locked.models:
            was = f"{model.previous} -> " if model.state == "moved" else ""
            print(f"{model.state} {model.model} ({model.target}) {was}{model.commit}")
        for name, wheels in locked.installs.items():
            listed = ", ".join(f"{each.name} {each.version}" for each in wheels)
            print(f"{name} installs {listed or 'nothing, as its base has all that it lists'}")
        if locked.report.results:
            print()
            _print_report(locked.report)
    raise typer.Exit(0 if locked.report.ok else 1)


def _print_report(report: Report) -> None:
    for number, table in enumerate(report.tables()):
        print(end="\n" if number else "")
        _print_ranges(table)
    for heading, text in report.notes():
        print(f"\n{heading}\n{textwrap.indent(text, '    ')}")


def _print_ranges(table: Table) -> None:
    """Print a table. If it is too wide, each range in its header takes two lines."""
    header, *rows = table
    halves = list(map(split_title, header))
    if is_too_wide(table) and any(end for _, end in halves):
        print_table([*zip(*halves, strict=True), *rows], fold=True, headers=2)
    else:
        print_table(table, fold=True)
