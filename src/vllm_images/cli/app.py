"""List the commands, and import only the one that was asked for."""

import importlib
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from vllm_images.errors import BadInput
from vllm_images.version import __version__

# By job, in the order in which a newcomer needs them: where each is defined, and an example.
_GROUPS = {
    "Start a project": {
        "init": ("init.init", "my-images --model Qwen/Qwen3-8B --chip mi300x"),
        "search": ("init.search", "qwen --chip mi300x"),
        "list": ("targets.list_targets", "--published --registry ghcr.io/team"),
        "show": ("targets.show", "qwen"),
    },
    "Check and build": {
        "lock": ("checking.lock", "--update qwen"),
        "check": ("checking.check", "qwen --against vllm==latest"),
        "build": ("build.build", "qwen --push"),
        "verify": ("verify.verify", "qwen"),
    },
    "Run": {
        "download": ("download.download", "qwen"),
        "run": ("run.run", "qwen --wait -- --max-model-len 4096"),
        "pull": ("published.pull", "ghcr.io/team/vllm-images:qwen --output qwen.tar"),
    },
    "Patch and upgrade vLLM": {
        "patch": ("patches.patch", "new my-fix fix.diff"),
        "bump": ("bump.bump", "qwen --to vllm/vllm-openai:v0.30.0"),
    },
    "Look inside images": {
        "inspect": ("published.inspect", "someone/vllm:1 --base vllm/vllm-openai:v0.30.0"),
        "diff": ("published.diff", "qwen ghcr.io/team/vllm-images:qwen"),
    },
    "CI and editors": {
        "render": ("build.render", "--check"),
        "matrix": ("build.matrix", "--changed-since origin/main"),
        "promote": ("published.promote", "qwen"),
        "schema": ("init.schema", "recipe"),
    },
}
_COMMANDS = {name: each for group in _GROUPS.values() for name, each in group.items()}
_PATCH_EXAMPLES = {
    "new": "my-fix https://github.com/vllm-project/vllm/pull/45546",
    "edit": "my-fix --target qwen",
    "save": "my-fix --description 'What breaks without it.'",
    "rebase": "my-fix --onto vllm==latest",
    "prune": "my-fix",
}


def make_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_Group,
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
        module, _, attribute = _COMMANDS[name][0].partition(".")
        command = getattr(importlib.import_module(f"vllm_images.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            for each in command.registered_commands:
                own = getattr(each.callback, "__name__", "")
                each.cls, each.epilog = _Command, _example(f"{name} {own}", _PATCH_EXAMPLES[own])
            app.add_typer(command, name=name, cls=_Group)
        else:
            app.command(name, cls=_Command, epilog=_example(name, _COMMANDS[name][1]))(command)
    return app


def _example(command: str, arguments: str) -> str:
    return f"\b\nExample: vllm-images {command} {arguments}"  # \b keeps it on one line


class _Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands by job, each with its whole description and an example."""
        patches = {name: ("", example) for name, example in _PATCH_EXAMPLES.items()}
        for title, group in ({"Commands": patches} if ctx.parent else _GROUPS).items():
            with formatter.section(title):
                for name, (_, arguments) in group.items():
                    first, *rest = textwrap.wrap(
                        self.commands[name].help or "", formatter.width - 12
                    )
                    lines = [*rest, f"$ {ctx.command_path} {name} {arguments}"]
                    formatter.write(f"  {name:<10}{first}\n")
                    formatter.write("".join(f"{'':<12}{line}\n" for line in lines))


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
    """Build patched vLLM images with a baked serve command, from one YAML recipe per target."""
    context.obj = directory
