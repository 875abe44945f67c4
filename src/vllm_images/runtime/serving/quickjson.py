"""Call the C core of `json`. Importing that package, with `re`, is a fifth of a start."""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Options:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


def loads(text: str) -> Any:
    bare = text.strip(" \t\r\n")
    try:
        value, end = _json.make_scanner(_Options)(bare, 0)  # type: ignore[arg-type]
    except (StopIteration, SystemError):  # the latter where it would raise the package's own error
        end = -1
    if end != len(bare):
        raise ValueError("this is not JSON")
    return value


def dumps(value: Any, separators: tuple[str, str] = (", ", ": "), sort_keys: bool = False) -> str:
    comma, colon = separators
    quote = _json.encode_basestring_ascii
    encode = _json.make_encoder(None, str, quote, None, colon, comma, sort_keys, False, True)
    return "".join(encode(value, 0))
