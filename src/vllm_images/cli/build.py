"""Define `build`, `render` and `matrix`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vllm_images.cli.options import REPORTER, AsJson, Network, Registry, Targets, project_of, say
from vllm_images.cli.output import print_json
from vllm_images.errors import BadInput, Failure, shown
from vllm_images.runtime.patching.record import outcome

if TYPE_CHECKING:
    from vllm_images.operations.build import Built


def build(
    context: typer.Context,
    targets: Targets = None,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Another base, or oci:PATH.")
    ] = None,
    platform: Annotated[str | None, typer.Option(metavar="P", help="Another platform.")] = None,
    tag: Annotated[
        str | None,
        typer.Option(metavar="REF", help="A full image name, in place of the usual two tags."),
    ] = None,
    registry: Registry = None,
    push: Annotated[bool, typer.Option("--push", help="Publish the image.")] = False,
    no_move: Annotated[
        bool,
        typer.Option(
            "--no-move", help="Push only the immutable tag; `promote` moves the other later."
        ),
    ] = False,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an image archive.")
    ] = None,
    builder: Annotated[
        Literal["auto", "docker", "embedded"],
        typer.Option(help="auto takes the faster one that can do the job."),
    ] = "auto",
    network: Network = None,
    skip_serve_check: Annotated[
        bool, typer.Option("--skip-serve-check", help="Build despite errors in the serve settings.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Run `verify` before the image is tagged or pushed.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show the engine's whole log, even if it succeeds.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Build images: check the base, apply the patches, bake the command."""
    from vllm_images.operations.build import build

    project, images = project_of(context, registry), []
    REPORTER.is_verbose = verbose
    if not targets:
        raise BadInput(f"name a target to build: {', '.join(project.targets)}")
    if len(targets) > 1 and (tag or output):
        raise BadInput("--tag and --output apply to one image, so name only one target")
    for plan in project.plans(targets):
        built = project.perform(
            build,
            plan.name,
            base=base,
            platform=platform,
            tag=tag,
            push=push,
            move=not no_move,
            output=output,
            builder=builder,
            network=network,
            skip_serve_check=skip_serve_check,
            verify=verify,
        )
        for entry in built.patches:
            say(f"patch {entry['name']}: {outcome(entry)}")
        done = [f"wrote {output}"] * bool(output) + ["published"] * push
        say(f"{plan.name}: {', '.join(done) or 'built'}")
        if built.built and plan.recipe.server:
            _say_unverified(built, tag)
        states = [{"name": entry["name"], "state": entry["state"]} for entry in built.patches]
        images.append(
            vars(built)
            | {"patches": states, "verified": [each.as_json() for each in built.verified]}
        )
        if not as_json:
            print("\n".join(built.tags))
    if as_json:
        print_json({"images": images})


def _say_unverified(built: "Built", tag: str | None) -> None:
    if built.verified:
        if names := dict.fromkeys(name for each in built.verified for name, _ in each.not_tried):
            REPORTER.warn(
                f"`verify` could not try {', '.join(names)}, so that is untested; the reasons "
                "are above"
            )
        return
    settings = (
        f", nor did it test {', '.join(built.left_to_verify)}" if built.left_to_verify else ""
    )
    command = f"vllm-images verify {built.target}" + (f" --image {tag}" if tag else "")
    say(
        "the build did not test that vLLM can construct this model, choose its kernels and plan "
        f"its KV cache{settings}. To test that with no GPU, run `{command}`, or build with "
        "--verify"
    )


def render(
    context: typer.Context,
    targets: Targets = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; fail if it would.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write each target's Dockerfile and build context to images/."""
    from vllm_images.operations.render import render

    project = project_of(context)
    found = project.perform(render, *targets or (), write=not check)
    if as_json:
        kinds = ("changed", "missing", "orphaned")
        print_json(
            {kind: [shown(path) for state, path in found if state == kind] for kind in kinds}
        )
    for state, path in [] if as_json else found:
        print(f"{state if check else 'removed' if state == 'orphaned' else 'wrote'} {shown(path)}")
    if check and found:
        raise Failure("images/ is out of date; run `vllm-images render`")
    rendered = set(map(project.files.target, targets or project.targets))
    say(f"images/ is up to date for {len(rendered)} of {len(project.targets)} targets")


def matrix(
    context: typer.Context,
    changed_since: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Only targets whose image differs from that commit's."),
    ] = None,
    form: Annotated[
        Literal["github", "bake"], typer.Option("--format", help="bake also renders images/.")
    ] = "github",
    registry: Registry = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Print the CI jobs as JSON, one for each target."""
    from vllm_images.operations.matrix import matrix

    found = project_of(context, registry).perform(matrix, changed_since=changed_since, form=form)
    print(json.dumps(found, indent=2 if form == "bake" else None))
