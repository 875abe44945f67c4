"""The schemas share their strictness, common field types, and errors with file and line."""

import re
import typing
import unicodedata
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from vllm_images.catalog.document import Node
from vllm_images.errors import BadInput, nearest

NAME = r"[a-z0-9]+(?:[._-][a-z0-9]+)*"
NAME_RULE = "lower-case letters and digits, joined by - _ or ."
_MAX_LINE = 16_000  # escaped, this still fits a Dockerfile line
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_MESSAGES = {
    "string_type": "must be text",
    "dict_type": "must be a mapping",
    "model_type": "must be a mapping",
    "list_type": "must be a list",
    "int_parsing": "must be a whole number",
    "bool_parsing": "must be true or false",
}


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


Model = TypeVar("Model", bound=Strict)


def _one_line(text: str) -> str:
    if control := _CONTROL.search(text):
        raise ValueError(f"holds the control character {control[0]!r}; it must be one plain line")
    if len(text.encode()) > _MAX_LINE:
        raise ValueError(f"is longer than the limit of {_MAX_LINE} bytes")
    if re.search(r"://[^/\s:@]*:[^/\s@]+@", text):
        raise ValueError("holds a URL with a password, which must not be baked into an image")
    return text


def _prose(text: str) -> str:
    """How a sentence was wrapped or its accents stored must not change an image."""
    return _one_line(unicodedata.normalize("NFC", " ".join(text.split())))


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {expected}")
        return text

    return AfterValidator(check)


def parsed_by(parse: Callable[[str], str]) -> AfterValidator:
    def check(text: str) -> str:
        try:
            return parse(text)
        except BadInput as error:
            raise ValueError(str(error)) from None

    return AfterValidator(check)


def or_single(item: Any = str) -> BeforeValidator:
    """Let a list of one be written as its item."""
    return BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=list[item] | item,
    )


Line = Annotated[str, AfterValidator(_one_line)]
Lines = Annotated[list[Line], or_single()]
Prose = Annotated[str, AfterValidator(_prose)]


def validate(model: type[Model], root: Node) -> Model:
    try:
        return model.model_validate(root.plain())
    except ValidationError as failure:
        # A misspelt key is also a missing one; the misspelling is the news.
        errors = sorted(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        lines = [_explain(model, root, error) for error in errors[:10]]
        raise BadInput("\n".join(lines)) from None


def _explain(model: type[Strict], root: Node, error: Any) -> str:
    path = [step for step in error["loc"] if step != "[key]"]
    where = root.find(*path).where
    name = ".".join(step for step in path if isinstance(step, str))
    if error["type"] == "extra_forbidden":
        for step in (step for step in path[:-1] if isinstance(step, str)):
            field = model.model_fields.get(step)
            model = next(_models_in(field.annotation), model) if field else model
        keys = [field.alias or key for key, field in model.model_fields.items()]
        near = nearest(path[-1], keys)
        hint = f"did you mean {near}?" if near else f"the keys here are {', '.join(keys)}"
        return f"{where}: unknown key {name}; {hint}"
    if error["type"] == "missing":
        return f"{where}: {name} is required"
    cause = _MESSAGES.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    return f"{where}: {name}: {cause}" if name else f"{where}: {cause}"


def _models_in(annotation: object) -> Iterator[type[Strict]]:
    arguments = typing.get_args(annotation)
    if not arguments and isinstance(annotation, type) and issubclass(annotation, Strict):
        yield annotation
    for argument in arguments:
        yield from _models_in(argument)
