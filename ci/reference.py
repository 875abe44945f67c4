"""Write the manual's pages of keys and commands from the code: python -m ci.reference."""

import collections
import json
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main
from pydantic import BaseModel

from vllm_images.catalog.json_schema import MODELS
from vllm_images.check.markdown import table
from vllm_images.cli.app import make_app

DOCS = Path(__file__).resolve().parent.parent / "docs"
_GENERATED = "<!-- Written by `python -m ci.reference`; change the code, not this page. -->"
_FILES = {
    "recipe": "A recipe, in `recipes/NAME.yaml`",
    "patch": "A patch, in `recipes/patches/NAME/patch.yaml`",
    "settings": "The project, in `vllm-images.yaml`",
}
_OBVIOUS = ("TARGET", "TARGETS...", "NAME", "[-- FLAG...]")
_SHARED_BY = 3  # commands; such an option is described once


def pages() -> dict[str, str]:
    return {"keys.md": _page(_keys()), "commands.md": _page(_commands())}


def _page(parts: Iterator[str]) -> str:
    return "\n\n".join([_GENERATED, *parts]) + "\n"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return table(header, [[cell.replace("|", "\\|") for cell in row] for row in rows])


def _keys() -> Iterator[str]:
    yield "# Keys"
    yield "[The reference](reference.md) explains how they work together."
    for kind, title in _FILES.items():
        yield f"## {title}"
        yield _table(["key", "default", "holds"], list(_key_rows(MODELS[kind], "", {})))


def _key_rows(model: type[BaseModel], prefix: str, seen: dict[type, str]) -> Iterator[list[str]]:
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        default = None if field.default_factory else field.default
        shown = "required" if field.is_required() else default and f"`{json.dumps(default)}`"
        inner = None if prefix else _model_in(field.annotation)
        like = f" Its keys are those of `{seen[inner]}`." if inner and inner in seen else ""
        yield [f"`{key}`", shown or "", f"{field.description}{like}"]
        if inner and not like:
            is_named, seen[inner] = typing.get_origin(field.annotation) is dict, key
            yield from _key_rows(inner, f"{key}.*." if is_named else f"{key}.", seen)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)


def _commands() -> Iterator[str]:
    top = typer.main.get_command(make_app([]))
    commands = dict(_leaves(top, ""))
    rows = {name: list(map(_option_row, each.params)) for name, each in commands.items()}
    counts = collections.Counter(row for each in rows.values() for row in each)
    shared = [row for row, count in counts.items() if count >= _SHARED_BY and row[0][1] == "-"]
    yield "# Commands"
    yield "These go before the command:"
    yield _table(["option", "does"], [list(_option_row(each)) for each in top.params])
    yield "Several commands take these:"
    yield _table(["option", "does"], list(map(list, shared)))
    for name, command in commands.items():
        yield f"## {name}"
        also = ", ".join(f"`{row[0].strip('`').split()[0]}`" for row in rows[name] if row in shared)
        words = [row[0].strip("`") for row in rows[name] if row[0][1] != "-"]
        usage = " ".join(["vllm-images", name, *words])
        yield f"`{usage}`\n\n{command.help}" + (f" It takes {also}." if also else "")
        own = [row for row in rows[name] if row not in shared and row[1]]
        if listed := [list(row) for row in own if row[0].strip("`") not in _OBVIOUS]:
            yield _table(["argument", "does"], listed)


def _leaves(command: Any, path: str) -> Iterator[tuple[str, Any]]:
    for name, inner in getattr(command, "commands", {}).items():
        yield from _leaves(inner, f"{path} {name}".strip())
    if not hasattr(command, "commands"):
        yield path, command


def _option_row(parameter: Any) -> tuple[str, str]:
    if parameter.param_type_name != "option":
        name = parameter.metavar or parameter.name.upper() + "..." * (parameter.nargs == -1)
        return f"`{name}`", parameter.help or ""
    kind = parameter.type_descriptor.annotation
    choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
    value = "" if parameter.is_flag else parameter.metavar or "|".join(choices) or "VALUE"
    has_default = value and parameter.default is not None
    default = f" The default is {parameter.default}." if has_default else ""
    return (
        f"`{f'{parameter.opts[0]} {value}'.strip()}`",
        parameter.help and parameter.help + default,
    )


if __name__ == "__main__":
    for page, text in pages().items():
        (DOCS / page).write_text(text, encoding="utf-8")
