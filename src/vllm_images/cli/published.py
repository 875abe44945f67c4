"""Define `pull`, `promote`, `inspect` and `diff`."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vllm_images.cli.options import (
    AsJson,
    Image,
    Published,
    Registry,
    Target,
    TargetOrImage,
    project_of,
)
from vllm_images.cli.output import command_text, print_json, print_table
from vllm_images.errors import visible
from vllm_images.operations.published import Inspection
from vllm_images.runtime.patching.record import outcome
from vllm_images.runtime.patching.tree import to_bytes

if TYPE_CHECKING:
    from vllm_images.operations.changes import Changes

_MOST_FILES = 50


def pull(
    context: typer.Context,
    target: TargetOrImage,
    registry: Registry = None,
    any_plan: Annotated[
        bool, typer.Option("--any-plan", help="Take it even if the recipe has changed since.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an archive, with no engine.")
    ] = None,
) -> None:
    """Pull a target's published image, or any other, into the engine or an archive."""
    from vllm_images.operations.published import pull

    print(project_of(context, registry).perform(pull, target, any_plan=any_plan, output=output))


def promote(
    context: typer.Context, target: Target, image: Image = None, registry: Registry = None
) -> None:
    """Point a target's moving tag at a published image, to release it or to roll back."""
    from vllm_images.operations.published import promote

    print(project_of(context, registry).perform(promote, target, image=image))


def inspect(
    context: typer.Context,
    image: Annotated[
        str, typer.Argument(help="In the engine or a registry, an archive, or a target.")
    ],
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Compare any image with this, its base.")
    ] = None,
    registry: Registry = None,
    published: Published = False,
    as_json: AsJson = False,
) -> None:
    """Show what an image changed in its base, with the diff. Nothing is pulled."""
    from vllm_images.operations.published import inspect

    if base is not None:
        from vllm_images.operations.changes import inspect_changes

        changes = project_of(context, registry).perform(
            inspect_changes, image, base, published=published
        )
        if as_json:
            return print_json(changes.as_json())
        return print(visible("\n".join(_change_lines(changes))))
    found = project_of(context, registry).perform(inspect, image, published=published)
    if as_json:
        return print_json(found._asdict())
    return print(visible("\n".join(_lines(found))))


def _change_lines(found: "Changes") -> Iterator[str]:
    yield f"{found.image} adds {found.layers} layer{'s' * (found.layers != 1)} to {found.base}"
    kinds = {"package": found.packages, "system package": found.system_packages}
    for kind, changes in (kinds | {"variable": found.env, "setting": found.settings}).items():
        for name, pair in changes.items():
            old, new = (shlex.join(e) if isinstance(e, list) else e for e in pair)
            what = (
                "removed" if new is None else f"{new} ({'added' if old is None else f'was {old}'})"
            )
            yield f"{kind + ':':<16}{name}: {what}"
    for state in ("added", "changed", "removed"):
        paths = [path for path, each in found.files.items() if each == state]
        yield from (f"{'file ' + state + ':':<16}{path}" for path in paths[:_MOST_FILES])
        if len(paths) > _MOST_FILES:
            yield f"{'':<16}and {len(paths) - _MOST_FILES} more, which --json lists"
    for path, text in found.diffs.items():
        unknown = (
            f"{path} was edited in the step that installed it; `init --from-image` has the diff"
        )
        yield "\n" + to_bytes(text or unknown).decode("utf-8", "replace").removesuffix("\n")


def _lines(found: Inspection) -> Iterator[str]:
    for key, value in found._asdict().items():
        if not isinstance(value, list | dict):
            yield f"{key.replace('_', ' ') + ':':<13}{value or 'not recorded'}"
    if evidence := found.evidence:
        ran = f"it has {'' if evidence['ran_on_hardware'] else 'not '}run on its hardware"
        said = filter(None, [evidence["source"], evidence["note"].rstrip("."), ran])
        yield f"{'evidence:':<13}{'; '.join(said)}"
    if found.profiles:
        yield f"{'profiles:':<13}{', '.join(found.profiles)}"
    yield from (f"{'variable:':<13}{name}={value}" for name, value in found.env.items())
    for path, file in found.files.items():
        facts = f"{file['size']} bytes, mode {file['mode']:o}, sha256 {file['sha256'][:12]}"
        yield f"{'file:':<13}{path} ({facts})"
    for entry in found.patches:
        yield f"\npatch {entry['name']}: {outcome(entry)}"
        yield from (f"  {line}" for line in (entry["description"], entry["upstream"]) if line)
        if entry["diff"]:
            yield to_bytes(entry["diff"]).decode("utf-8", "replace").removesuffix("\n")
    yield f"\n{command_text(found.command)}"


def diff(
    context: typer.Context,
    a: TargetOrImage,
    b: TargetOrImage,
    published: Published = False,
    as_json: AsJson = False,
) -> None:
    """Show what differs between two images or targets, with no pull."""
    from vllm_images.operations.diff import diff

    found = project_of(context).perform(diff, a, b, published=published)
    if as_json:
        return print_json(found.as_json())
    rows = [[*each[:2], *map(_cell, each[2:])] for each in found.changes]
    if rows:
        print_table([["", "", a, b], *rows])
    else:
        print(f"no difference{' in what could be compared' * bool(found.not_compared)}")
    for section, cause in found.not_compared.items():
        print(f"not compared: {section}: {cause}")
    return None


def _cell(value: object) -> str:
    return (
        "-" if value is None else value if value and isinstance(value, str) else json.dumps(value)
    )
