"""Define `list` and `show`."""

from typing import Annotated

import typer

from vllm_images.cli import options
from vllm_images.cli.options import AsJson, project_of
from vllm_images.cli.output import command_text, print_json, print_table
from vllm_images.errors import BadInput, visible


def list_targets(
    context: typer.Context,
    repository: Annotated[
        str | None, typer.Argument(help="With --published, a repository other than the project's.")
    ] = None,
    published: Annotated[
        bool, typer.Option("--published", help="List what the registry holds.")
    ] = False,
    registry: options.Registry = None,
    as_json: AsJson = False,
    markdown: options.Markdown = False,
) -> None:
    """List the targets, or the published images."""
    project = project_of(context, registry)
    if published:
        from vllm_images.operations.list_published import list_published

        found = project.perform(list_published, repository)
        if as_json:
            return print_json(found.as_json())
        if not (markdown or found.targets):
            return print(f"{found.repository} has no images built by vllm-images")
        return print(found.as_markdown()) if markdown else print_table(found.rows())
    if repository or markdown:
        raise BadInput(f"{repository or '--markdown'} works only with --published")
    targets = [project.catalog.recipe(name).summary() for name in project.targets]
    if as_json:
        return print_json({"targets": targets})
    rows = [["TARGET", "HARDWARE", "MODEL", "SPECULATIVE", "PROFILES", "RUN ON IT", "EVIDENCE"]]
    for each in targets:
        evidence = each["evidence"]
        cells = [each[key] for key in ("target", "hardware", "model", "speculative")]
        cells += [", ".join(each["profiles"])]
        cells += ["yes" if evidence["ran_on_hardware"] else "no", evidence["source"]]
        rows.append([str(cell or "-") for cell in cells])
    return print_table(rows)


def show(
    context: typer.Context,
    target: options.TargetOrImage,
    profile: options.Profile = None,
    published: options.Published = False,
    as_json: AsJson = False,
) -> None:
    """Show the settings, memory estimate and serve command of a target or an image."""
    from vllm_images.operations.show import show

    found = project_of(context).perform(show, target, profile=profile, published=published)
    if as_json:
        return print_json(found.as_json())
    leaves, image = found.plan.recipe.origin.leaves(), found.of_image
    rows = [[key, str(node.where), " ".join(str(node.plain()).split())] for key, node in leaves]
    if image:
        stamps = [[key, image[key]] for key in ("image", "vllm", "commit", "date") if image[key]]
        stamps += [["patches", each] for each in image["patches"]]
        stamps += [["profiles", each] for each in found.profiles]
        own = [[key, value] for key, _, value in rows if value not in ("", "{}", "[]")]
        print_table([["KEY", "VALUE"], *stamps, *own])
    else:
        print_table([["KEY", "FROM", "VALUE"], *rows])
    notes = {
        "memory per GPU": found.memory_line,
        "host access that it asks for": ", ".join(image.get("asks", ())),
        "not recorded in this image": ", ".join(image.get("not_recorded", ())),
    }
    for heading, text in notes.items():
        if text:
            print(visible(f"\n{heading}: {text}"))
    if "entrypoint" in image:
        print("\nIts ENTRYPOINT or CMD was replaced, so it starts this, not the command above:")
    return print(f"\n{command_text(image.get('entrypoint', found.plan.command))}")
