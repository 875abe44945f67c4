"""List the commands, and import only the one that was asked for."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from vllm_images import __version__
from vllm_images.errors import BadInput

_COMMANDS = {
    "list": "targets.list_targets",
    "show": "targets.show",
    "render": "build.render",
    "check": "checking.check",
    "build": "build.build",
    "verify": "verify.verify",
    "lock": "checking.lock",
    "bump": "bump.bump",
    "promote": "published.promote",
    "pull": "published.pull",
    "inspect": "published.inspect",
    "diff": "published.diff",
    "download": "download.download",
    "run": "run.run",
    "matrix": "build.matrix",
    "search": "init.search",
    "init": "init.init",
    "patch": "patches.patch",
    "schema": "init.schema",
}


def make_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    pairs = zip(["", *arguments], arguments, strict=False)
    asked = next(
        (word for before, word in pairs if before != "-C" and word != "--debug" and word != "-C"),
        "",
    )
    for name in [asked] if asked in _COMMANDS else _COMMANDS:
        module, _, attribute = _COMMANDS[name].partition(".")
        command = getattr(importlib.import_module(f"vllm_images.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            for each in command.registered_commands:
                each.cls = _Command
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=_Command)(command)
    return app


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse two values where one is taken, as the parser would keep the last."""
        valued = (e for e in self.params if not getattr(e, "is_flag", True))
        options = {name: each for each in valued for name in each.opts}
        given: dict[str | None, str] = {}
        words = iter(args[: [*args, "--"].index("--")])
        for word in words:
            name, equals, value = word.partition("=")
            if option := options.get(name):
                value = value if equals else next(words, "")
                if not option.multiple and given.setdefault(option.name, value) != value:
                    raise BadInput(
                        f"{name} takes one value, not both {given[option.name]} and {value}"
                    )
        return super().parse_args(ctx, args)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"vllm-images {__version__}")
        raise typer.Exit


def _options(
    context: typer.Context,
    directory: Annotated[
        Path | None,
        typer.Option("-C", metavar="DIR", help="The project; by default the nearest above."),
    ] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on errors.")] = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Patched vLLM images with a baked serve command, from one YAML recipe per target."""
    context.obj = directory
