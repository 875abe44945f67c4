"""`build`."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from vllm_images import progress
from vllm_images.builders import choose
from vllm_images.builders.job import Built, Job
from vllm_images.check.problems import ERROR
from vllm_images.check.python.outliner import Outliner, cached_outliner
from vllm_images.check.result import check
from vllm_images.cli.options import AsJson, Network, Registry, Targets
from vllm_images.cli.output import print_json
from vllm_images.cli.workspace import Workspace
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.reference import Reference, normal_platform
from vllm_images.plan.model import Plan
from vllm_images.progress import say
from vllm_images.runtime.patching.model import Verdict
from vllm_images.runtime.patching.record import outcome, report
from vllm_images.sources import Source


class Builder(enum.StrEnum):
    AUTO = "auto"
    DOCKER = "docker"
    EMBEDDED = "embedded"


def build(
    context: typer.Context,
    targets: Targets = None,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Another base, or oci:PATH.")
    ] = None,
    platform: Annotated[str | None, typer.Option(metavar="P", help="Another platform.")] = None,
    tag: Annotated[
        str | None, typer.Option(metavar="REF", help="A whole reference, in place of both tags.")
    ] = None,
    registry: Registry = None,
    push: Annotated[bool, typer.Option("--push", help="Publish the image.")] = False,
    no_move: Annotated[
        bool, typer.Option("--no-move", help="Leave the moving tag for `promote`.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an image archive.")
    ] = None,
    builder: Annotated[
        Builder, typer.Option(help="auto is Docker where it can run the platform.")
    ] = Builder.AUTO,
    network: Network = None,
    skip_serve_check: Annotated[
        bool, typer.Option("--skip-serve-check", help="Build despite errors in the serve settings.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Build images: check the base, apply the patches, bake the command."""
    workspace: Workspace = context.obj
    if not targets:
        raise BadInput(f"name a target to build: {', '.join(workspace.project.targets)}")
    if len(targets) > 1 and (tag or output):
        raise BadInput("--tag and --output take one target")
    if output and output.is_dir():
        raise BadInput(f"--output takes a file's name, and {output} is a folder")
    base, platform = base and workspace.image_name(base), platform and normal_platform(platform)
    plans = [workspace.plan(target, base, platform) for target in targets]
    repository = workspace.repository(registry, "push to" if push and not tag else "")
    outliner, images = cached_outliner(workspace.cache), []
    for plan in plans:
        for note in plan.notes:
            say(note)
        with progress.transfers() as transfer:
            job = Job(
                plan=plan,
                root=workspace.project.root,
                cache=workspace.cache,
                report=transfer,
                gate=functools.partial(_gate, plan, outliner, skip_serve_check),
                repository=repository,
                tag=tag and _whole_tag(tag),
                push=push,
                move=not no_move,
                output=output,
                network=network,
            )
            used, built = choose.build(job, builder.value)
        for entry in built.record["patches"] if built.record else []:
            say(f"patch {entry['name']}: {outcome(entry)}")
        done = [f"wrote {output}"] * bool(output) + ["published"] * push
        say(f"{plan.name}: {', '.join(done) or 'built'}")
        images.append(_summary(plan, used, built))
        if not as_json:
            print("\n".join(built.tags))
    if as_json:
        print_json({"images": images})


def _gate(
    plan: Plan, outliner: Outliner, waived: bool, source: Source, built: bool
) -> Sequence[Verdict]:
    result = check(plan, source, outliner, built)
    if built or not plan.needs_docker or result.errors:  # else it is all said after the build
        for note in source.notes:
            say(f"warning: {note}")
        for problem in result.problems:
            severity = "waived" if waived and problem.severity == ERROR else problem.severity
            say(f"{result.origin(problem)}: {severity}: {problem.subject}: {problem.message}")
    if result.errors and not waived:
        if any(verdict.failed for verdict in result.verdicts):
            say(report(plan.patches, result.verdicts))
        subjects = ", ".join(problem.subject for problem in result.errors)
        raise Failure(
            f"{plan.name} would not start on this base: {subjects} (--skip-serve-check builds "
            "anyway)"
        )
    return result.verdicts


def _whole_tag(typed: str) -> str:
    reference = Reference.parse(typed)
    if reference.digest:
        raise BadInput(f"--tag takes a tag, not the digest in {typed}")
    return typed if typed.endswith(f":{reference.tag}") else f"{typed}:{reference.tag}"


def _summary(plan: Plan, builder: str, built: Built) -> dict[str, Any]:
    entries = built.record["patches"] if built.record else []
    return {
        "target": plan.name,
        "builder": builder,
        "built": built.record is not None,
        "tags": built.tags,
        "digest": built.digest,
        "base_digest": built.base_digest,
        "patches": [{"name": entry["name"], "state": entry["state"]} for entry in entries],
    }
