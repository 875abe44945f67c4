"""Define the arguments that several commands take."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from vllm_images import Failure, StderrReporter
from vllm_images.workspace import Workspace

REPORTER = StderrReporter()
say = REPORTER.say


def project_of(context: typer.Context, registry: str | None = None) -> Workspace:
    return Workspace.open(context.obj, registry, REPORTER)


def consent(trust: bool) -> bool | Callable[[str], bool]:
    """Ask at a terminal. An answer from a pipe is no user's."""

    def ask(question: str) -> bool:
        REPORTER.finish()
        say(question)
        return typer.confirm("Grant that?", err=True)

    return trust or (os.isatty(0) and os.isatty(2) and ask)


def _complete_target(context: typer.Context, incomplete: str) -> list[str]:
    try:
        project = Workspace.open(context.find_root().params.get("directory"))
        return [name for name in project.targets if name.startswith(incomplete)]
    except Failure:
        return []


Target = Annotated[str, typer.Argument(autocompletion=_complete_target, help="A recipe's name.")]
TargetOrImage = Annotated[
    str, typer.Argument(autocompletion=_complete_target, help="A recipe's name, or an image.")
]
Targets = Annotated[
    list[str] | None, typer.Argument(autocompletion=_complete_target, help="Recipes' names.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown.")]
Published = Annotated[
    bool,
    typer.Option("--published", help="Read the registry's image, even if the engine has a copy."),
]
Trust = Annotated[
    bool,
    typer.Option("--trust", help="Give a published image all the host access that it asks for."),
]
Registry = Annotated[
    str | None, typer.Option(metavar="HOST/PREFIX", help="Where images are published.")
]
Image = Annotated[
    str | None, typer.Option(metavar="REF", help="This image, in place of the target's.")
]
Profile = Annotated[str | None, typer.Option(metavar="NAME", help="A profile of the recipe.")]
FittingProfile = Annotated[
    str | None, typer.Option(metavar="NAME", help="A profile, or auto for one that fits here.")
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[-- FLAG...]", help="Flags for the image's launcher.")
]
Network = Annotated[
    str | None, typer.Option(metavar="NAME", help="The Docker network, such as host.")
]
Variables = Annotated[
    list[str] | None,
    typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="A further variable."),
]
Mounts = Annotated[
    list[str] | None, typer.Option("--mount", metavar="/HOST:/PATH[:ro]", help="A further mount.")
]
ModelCache = Annotated[Path | None, typer.Option(metavar="DIR", help="The host's model cache.")]
MasterAddress = Annotated[
    str | None,
    typer.Option("--master-addr", metavar="HOST", help="Rank 0's address, with several nodes."),
]
