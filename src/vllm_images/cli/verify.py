"""Define `verify`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from vllm_images.cli import options
from vllm_images.cli.output import print_json, print_table
from vllm_images.deploy.service import RunOptions
from vllm_images.measuring.prompts import BUILT_IN, read_prompts
from vllm_images.measuring.workload import Workload
from vllm_images.operations.compare import RUNS, Comparison, Speedup
from vllm_images.operations.verify import Verified
from vllm_images.runtime import LOADING_SECONDS

NO_PROFILE = "-"  # no profile can have this name
_HEADER = ["profile", "tokens/s", "speed-up", "tokens", "drafts", "accepted length", "by position"]


def verify(
    context: typer.Context,
    target: options.TargetOrImage,
    overrides: options.Overrides = None,
    profiles: Annotated[
        list[str] | None,
        typer.Option(
            "--profile", metavar="NAME", help="A profile, or - for none. Repeat it to compare."
        ),
    ] = None,
    image: options.Image = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Start it on its devices, generate, and measure.")
    ] = False,
    timeout: Annotated[
        int, typer.Option(min=1, help="Seconds allowed for loading.")
    ] = LOADING_SECONDS,
    prompts: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Prompts to measure: plain lines, or JSON lines."),
    ] = None,
    max_tokens: Annotated[
        int, typer.Option(min=1, help="The most tokens in a measured answer.")
    ] = Workload.max_tokens,
    concurrency: Annotated[
        int, typer.Option(min=1, help="Measured requests at a time.")
    ] = Workload.concurrency,
    temperature: Annotated[
        float, typer.Option(min=0, help="The measured requests' temperature.")
    ] = Workload.temperature,
    runs: Annotated[
        int, typer.Option(min=2, help="How often each compared profile is started, in turn.")
    ] = RUNS,
    registry: options.Registry = None,
    master: options.MasterAddress = None,
    network: options.Network = None,
    env: options.Variables = None,
    mounts: options.Mounts = None,
    model_cache: options.ModelCache = None,
    trust: options.Trust = False,
    as_json: options.AsJson = False,
) -> None:
    """Test a built image with no GPU: its patches, command, chat parsers and a dry start."""
    from vllm_images.operations.compare import compare
    from vllm_images.operations.verify import verify

    given = RunOptions(image=image, arguments=overrides, env=env, mounts=mounts)
    given |= {"network": network, "master": master, "model_cache": model_cache}
    given["trust"] = options.consent(trust)
    asked = Workload(
        read_prompts(prompts) if prompts else BUILT_IN, max_tokens, concurrency, temperature
    )
    workload = None if asked == Workload() else asked
    names = [None if name == NO_PROFILE else name for name in profiles or [NO_PROFILE]]
    project = options.project_of(context, registry)
    found: Verified | Comparison
    if len(names) > 1:
        found = project.perform(
            compare,
            target,
            names,
            serve=serve,
            timeout=timeout,
            workload=workload,
            runs=runs,
            **given,
        )
    else:
        given["profile"] = names[0]
        found = project.perform(
            verify, target, serve=serve, timeout=timeout, workload=workload, **given
        )
    if as_json:
        print_json(found.as_json())
    elif isinstance(found, Comparison):
        _print(found, serve)
    else:
        _print(Comparison(found.target, [found], [Speedup([])]), serve)
    raise typer.Exit(0 if found.ok else 1)


def _print(found: Comparison, has_served: bool) -> None:
    for result in found.results:
        if len(found.results) > 1:
            print(f"{_label(result)}:")
        print(*result.lines(), sep="\n")
        if line := result.memory and result.memory.line("" if has_served else "at most "):
            print(f"     memory per GPU: {line}")
    if measured := [each.figures for each in found.results if each.figures]:
        print()
        rows = map(_row, found.results, found.measured)
        print_table([row[:2] + row[2 + (len(found.results) == 1) :] for row in (_HEADER, *rows)])
        print()
        for result, speedup in zip(found.results, found.measured, strict=True):
            if speedup.cause and result.figures:
                print(f"{_label(result)} has no speed-up, as {speedup.cause}.")
        if (runs := max(len(each.ratios) for each in found.measured)) > 1:
            print(f"A speed-up is the median of {runs} alternating runs, with their range.")
        for method in dict.fromkeys(each.method for each in measured):
            print(textwrap.fill(method, 100))


def _label(result: Verified) -> str:
    return result.profile or "(no profile)"


def _row(result: Verified, speedup: Speedup) -> list[str]:
    figures, label = result.figures, _label(result) + ("" if result.ok else " (failed)")
    if figures is None:
        return [label, *["-"] * (len(_HEADER) - 1)]
    return [
        label,
        f"{figures.tokens_per_second:.1f}",
        _ratio(speedup),
        str(figures.tokens),
        "-" if figures.drafts is None else str(figures.drafts),
        "-" if figures.mean_accepted_length is None else f"{figures.mean_accepted_length:.2f}",
        " ".join(f"{share:.0%}" for share in figures.acceptance_by_position or ()) or "-",
    ]


def _ratio(speedup: Speedup) -> str:
    if speedup.spread is None:
        return "-"
    low, high = speedup.spread
    return f"{speedup.median:.2f}x" + (f" ({low:.2f}-{high:.2f})" if low < high else "")
