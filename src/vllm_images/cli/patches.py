"""Define the `patch` commands."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from vllm_images.cli import scripts
from vllm_images.cli.options import AsJson, Registry, project_of, say
from vllm_images.cli.output import print_json
from vllm_images.errors import BadInput, shown

patch = typer.Typer(help="Write, edit, rebase and prune patches.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The patch's name.")]
Description = Annotated[str | None, typer.Option(help="What breaks without it.")]
Upstream = Annotated[str | None, typer.Option(metavar="URL", help="Its pull request or issue.")]
Folder = Annotated[
    Path | None, typer.Option("--dir", metavar="DIR", help="The work tree; by default .work/NAME.")
]
Companions = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="SOURCE", help="A companion, such as vllm-ascend==0.18.0."),
]
Stack = Annotated[
    str | None,
    typer.Option(
        "--target",
        metavar="TARGET",
        help="Apply this target's earlier patches first. Its base is the default source.",
    ),
]


@patch.command()
def new(
    context: typer.Context,
    name: Name,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="DIFF... | ORIGINAL EDITED",
            help="Diff files (- for stdin), pull requests' URLs or a series' folder; or a SOURCE "
            "and an edited directory.",
        ),
    ] = None,
    description: Description = None,
    upstream: Upstream = None,
    root: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="What the diff's paths start in, such as vllm."),
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Undo the change instead.")] = False,
    against: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Apply the diffs to this, and store the result."),
    ] = None,
    python_only: Annotated[
        bool, typer.Option("--python-only", help="Leave out the diff's changes to compiled source.")
    ] = False,
    from_script: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A script to run on --base, for its changes."),
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="The image to run the script on.")
    ] = None,
    arguments: scripts.Arguments = None,
    variables: scripts.Variables = None,
    folder: scripts.Context = None,
    answers: scripts.Answers = None,
    network: scripts.Network = None,
    timeout: scripts.Timeout = None,
    allow_partial: scripts.AllowPartial = False,
) -> None:
    """Store a diff, or what a script changes, as a patch of this project."""
    from vllm_images.operations.capture_patch import capture_patch
    from vllm_images.operations.new_patch import new_patch

    project = project_of(context)
    script = scripts.script_of(
        from_script, arguments, variables, folder, answers, network, timeout, allow_partial
    )
    made: Path | None
    if inputs and not (script or base):
        made = project.perform(
            new_patch,
            name,
            inputs,
            None,
            description,
            upstream,
            root,
            reverse=reverse,
            against=against,
            python_only=python_only,
        )
        print(shown(made))
    elif script and base and not (inputs or root or reverse or against or python_only):
        made, _, lines = project.perform(
            capture_patch, name, script, base, description=description, upstream=upstream
        )
        if made:
            print(shown(made))
        if lines:
            cause = (
                "No patch can hold the rest" if made else "It changes no package, so needs no patch"
            )
            say(f"{cause}. Add these lines to a recipe in recipes/:")
            print(lines, end="")
    else:
        raise BadInput(
            "give either diffs, or --from-script with --base; --root, --reverse and --against are "
            "for diffs, and --arg gives a script an argument"
        )
    if made:
        say(f"Next: add `{name}` to a recipe's `patches`, then run `vllm-images check`.")


@patch.command()
def edit(
    context: typer.Context,
    name: Name,
    against: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="The release, image or folder to edit.")
    ] = None,
    companions: Companions = None,
    target: Stack = None,
    directory: Folder = None,
    packages: Annotated[
        list[str] | None, typer.Option("--package", metavar="NAME", help="Write this package too.")
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--file", metavar="GLOB", help="Write these too, such as 'vllm/*.jinja'."),
    ] = None,
    registry: Registry = None,
) -> None:
    """Check out vLLM's source to edit, with the patch applied if it exists."""
    from vllm_images.operations.edit_patch import edit_patch
    from vllm_images.patchwork.editing import save_command

    project = project_of(context, registry)
    folder = project.perform(
        edit_patch,
        name,
        against=against,
        companions=companions or (),
        target=target,
        directory=directory,
        packages=packages or (),
        files=files or (),
    )
    print(shown(folder))
    say(f"Next: edit there, then run `{save_command(project, name, folder)}`.")


@patch.command()
def save(
    context: typer.Context,
    name: Name,
    directory: Folder = None,
    description: Description = None,
    upstream: Upstream = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Save despite undefined names, or over a newer version of the patch."
        ),
    ] = False,
) -> None:
    """Save your edits to that source as the patch."""
    from vllm_images.operations.save_patch import save_patch

    saved = project_of(context).perform(
        save_patch,
        name,
        directory=directory,
        description=description,
        upstream=upstream,
        force=force,
    )
    print(shown(saved.folder))
    if saved.files:
        say(f"{'saved' if saved.written else 'unchanged'}: {', '.join(saved.files)}")
        if saved.resolves_conflict:
            say("Next: if this conflict came from `bump`, run the same bump again.")
        else:
            say("Next: with it in a recipe's `patches`, run `vllm-images check` and `render`.")


@patch.command()
def rebase(
    context: typer.Context,
    name: Name,
    onto: Annotated[str, typer.Option(metavar="SOURCE", help="The new base or release.")],
    start: Annotated[
        str | None, typer.Option("--from", metavar="SOURCE", help="Where the patch applies.")
    ] = None,
    companions: Companions = None,
    start_companions: Annotated[
        list[str] | None,
        typer.Option("--from-with", metavar="SOURCE", help="The companion of --from, if another."),
    ] = None,
    target: Stack = None,
    directory: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Rebase a patch onto a new base. The old version is kept, so it fits both."""
    from vllm_images.operations.rebase_patch import rebase_patch

    done = project_of(context).perform(
        rebase_patch,
        name,
        onto=onto,
        start=start,
        companions=companions or (),
        start_companions=start_companions or (),
        target=target,
        directory=directory,
    )
    if as_json:
        print_json(done.as_json())
    else:
        print(f"{done.outcome}: {done.summary}")
        for line in (*done.details, *(f"wrote {shown(path)}" for path in done.written)):
            print(textwrap.indent(line, "    "))
        if done.directory:
            say(f"Next: resolve the conflict in {shown(done.directory)}, then run `{done.then}`.")
    raise typer.Exit(1 if done.outcome == "conflict" else 0)


@patch.command()
def prune(
    context: typer.Context,
    name: Name,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="Keep the form for this too.")
    ] = None,
) -> None:
    """Remove the versions of a patch that no target's base needs any more."""
    from vllm_images.operations.prune_patch import prune_patch

    dropped = project_of(context).perform(prune_patch, name, keep=keep or ())
    print(
        *[f"dropped {each}" for each in dropped]
        or ["every form of the patch is in use, so nothing was removed"],
        sep="\n",
    )
    if dropped:
        say("Next: run `vllm-images render`.")
