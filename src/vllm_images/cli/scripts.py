"""Define the options that `init` and `patch new` share for running a script."""

import os
from pathlib import Path
from typing import Annotated

import typer

from vllm_images.capture.script import DEFAULT_TIMEOUT_S, Script
from vllm_images.errors import BadInput

Arguments = Annotated[
    list[str] | None, typer.Option("--arg", metavar="WORD", help="An argument for the script.")
]
Variables = Annotated[
    list[str] | None,
    typer.Option(
        "--env", "-e", metavar="NAME[=VALUE]", help="A variable for the script or the Compose file."
    ),
]
Context = Annotated[
    Path | None,
    typer.Option(
        "--context",
        metavar="DIR",
        help="The folder to copy; by default the script's checkout, or the Dockerfile's folder.",
    ),
]
Answers = Annotated[
    list[str] | None,
    typer.Option(
        "--answer", metavar="PROGRAM=TEXT", help="Replace a program with a stub that prints this."
    ),
]
Network = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="A Docker network for the script or the build, such as host."
    ),
]
Timeout = Annotated[
    int | None,
    typer.Option(metavar="SECONDS", help=f"The script's time; {DEFAULT_TIMEOUT_S} by default."),
]
AllowPartial = Annotated[
    bool,
    typer.Option(
        "--allow-partial", help="Go on although a step failed, or a change cannot be kept."
    ),
]


def script_of(
    path: Path | None,
    arguments: list[str] | None,
    variables: list[str] | None,
    context: Path | None,
    answers: list[str] | None,
    network: str | None,
    timeout: int | None,
    allow_partial: bool,
) -> Script | None:
    if path is None:
        if any(
            [arguments, variables, context, answers, network, timeout is not None, allow_partial]
        ):
            raise BadInput(
                "--arg, --env, --context, --answer, --network, --timeout and --allow-partial "
                "work only with --from-script, or another of the --from options"
            )
        return None
    env = variables_of(variables, "--env")
    texts = {name: text for name, _, text in (each.partition("=") for each in answers or ())}
    seconds = DEFAULT_TIMEOUT_S if timeout is None else timeout
    return Script(path, arguments or (), env, context, texts, network, seconds, allow_partial)


def variables_of(typed: list[str] | None, option: str) -> dict[str, str]:
    """Read NAME=VALUE. A name alone takes this machine's value."""
    found = {}
    for name, equals, value in (each.partition("=") for each in typed or ()):
        if not equals and name not in os.environ:
            raise BadInput(
                f"{option} {name} has no value, and {name} is not set in your environment; write "
                f"{name}=VALUE"
            )
        found[name] = value if equals else os.environ[name]
    return found
