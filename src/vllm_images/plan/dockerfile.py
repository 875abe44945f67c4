"""Render a Dockerfile from Jinja templates, with users' text kept as text."""

import difflib
import itertools
import json
import re
import shlex
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from vllm_images.catalog.recipes import Recipe
from vllm_images.errors import Where
from vllm_images.runtime.patching.model import Patch

_WIDEST_COMMENT = 400


def quote(text: str) -> str:
    """Quote a value for ENV or LABEL."""
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'


def instructions(dockerfile: str) -> list[str]:
    """Return the steps, each on one line."""
    lines = [line for line in dockerfile.split("\n") if line.lstrip()[:1] not in ("", "#")]
    # As in Docker, a continued line keeps its indentation.
    joined = re.sub(r"\\[ \t]*\n", "", "\n".join(lines))
    return [step.strip() for step in joined.split("\n")]


def added_steps(own: list[str], usual: list[str]) -> list[str]:
    """Return how a template's steps differ from the built-in ones, and where they do."""
    apply, confirm = [at for at, step in enumerate(usual) if step.startswith("RUN")][-2:]
    added = []
    for change, at, end, *own_span in difflib.SequenceMatcher(
        None, usual, own, False
    ).get_opcodes():
        if change != "equal":
            place = (
                "before patches" if at <= apply else "after patches" if at <= confirm else "last"
            )
            added += [f"{place}: without {step}" for step in usual[at:end]]
            added += [f"{place}: {step}" for step in own[slice(*own_span)]]
    return added


def summary(recipe: Recipe, patches: Sequence[Patch]) -> Iterator[str]:
    """Yield the lines that open a Dockerfile for its reviewer: what it starts, and its patches."""
    yield "It starts:" if not recipe.awaits_model else "It takes its model at the start:"
    yield from (f"  {line}" for line in _command_lines(recipe.process.argv))
    own = set(_command_lines(recipe.process.argv))
    for name, profile in recipe.profiles.items():
        lines = list(_command_lines(profile.process.argv))
        yield f"With --profile {name}:"
        yield from (f"  - {each.strip()}" for each in sorted(own.difference(lines)))
        yield from (f"  + {each.strip()}" for each in lines if each not in own)
    if patches:
        yield "Its patches:"
        yield from (_one_line(f"  {each['name']}: {each['description']}") for each in patches)


def _command_lines(argv: Sequence[str]) -> Iterator[str]:
    starts = [at for at, word in enumerate(argv) if at == 0 or word.startswith("--")]
    for at, end in itertools.pairwise([*starts, len(argv)]):
        yield _one_line("  " * bool(at) + shlex.join(argv[at:end]))


def _one_line(text: str) -> str:
    """A user's text must not end the comment that it is in."""
    plain = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return plain if len(plain) <= _WIDEST_COMMENT else f"{plain[:_WIDEST_COMMENT]}..."


class Renderer:
    def __init__(self, templates: dict[str, tuple[str, Path]]) -> None:
        self.templates = templates
        self.jinja = ImmutableSandboxedEnvironment(
            loader=jinja2.FunctionLoader(self._source),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        self.jinja.filters.update(quote=quote, json=json.dumps)

    def render(self, name: str, values: dict[str, object], named_at: Where) -> str:
        try:
            return self.jinja.get_template(name).render(values)
        except jinja2.TemplateSyntaxError as error:
            raise Where(Path(error.filename or name), error.lineno).error(
                str(error.message)
            ) from None
        except Exception as error:  # a template is the user's code, and can raise anything
            paths = {str(path) for _, path in self.templates.values()}
            frames = [
                each for each in traceback.extract_tb(error.__traceback__) if each.filename in paths
            ]
            where = Where(Path(frames[-1].filename), frames[-1].lineno or 1) if frames else named_at
            cause = str(error)
            if isinstance(error, jinja2.TemplateNotFound):
                cause = f"there is no templates/{error.name} (its name must end in .j2)"
            elif isinstance(error, RecursionError):
                cause = 'the template extends itself; extend "builtin/Dockerfile.j2"'
            raise where.error(cause) from None

    def _source(self, name: str) -> tuple[str, str, None] | None:
        if name not in self.templates:
            return None
        text, path = self.templates[name]
        # Jinja would read the shell's ${#list} as the start of a comment.
        return text.replace("${#", "${{ '{#' }}"), str(path), None
