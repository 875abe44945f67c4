"""Read a config.json, and cut it down to what is worth recording."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images.catalog import text
from vllm_images.catalog.yaml_tree import MAX_DEPTH
from vllm_images.errors import BadInput, shown
from vllm_images.models.facts import Lack
from vllm_images.models.sizes import Contents, folder_contents

NAME = "config.json"
MAX_BYTES = 16 << 20  # a quantised model may list each of its tensors
USELESS = ("id2label", "label2id", "_name_or_path")
_MAX_VALUE_BYTES = 4096  # room for a list with an entry for each layer
_MAX_KEYS = 256


class Answer(NamedTuple):
    config: dict[str, Any] | None = None
    lack: Lack | None = None
    cause: str = ""
    left_out: tuple[str, ...] = ()
    contents: Contents = Contents()  # of the checkpoint around it


def no_answer(cause: str) -> Answer:
    return Answer(None, "no answer", cause)


def parse(content: bytes, name: str) -> Answer:
    if len(content) > MAX_BYTES:
        return no_answer(f"{name} is larger than the limit of {MAX_BYTES >> 20} MB")
    too_deep = no_answer(f"{name} is nested deeper than the limit of {MAX_DEPTH}")
    try:
        config = json.loads(text.decode(content, Path(name)))
    except BadInput as error:
        return Answer(None, "malformed", str(error))
    except json.JSONDecodeError as error:
        return Answer(None, "malformed", f"{name}:{error.lineno}: broken JSON: {error.msg}")
    except ValueError:
        return Answer(None, "malformed", f"{name} holds a number too long for Python to read")
    except RecursionError:
        return too_deep
    if not isinstance(config, dict):
        return Answer(None, "malformed", f"{name}:1: expected a JSON object")
    if _is_deeper(config, MAX_DEPTH):
        return too_deep
    # Python reads these words as numbers, and a real config has Infinity under other keys.
    if found := re.search(r'"factor": (NaN|-?Infinity)', json.dumps(config)):
        return Answer(
            None, "malformed", f"{name}: the RoPE factor must be a number, not {found[1]}"
        )
    return Answer(config)


def read(folder: Path) -> Answer | None:
    """Return None where the folder has no config.json."""
    path = folder / NAME
    if not os.path.isfile(path):
        return None
    try:
        answer = parse(text.read_bytes(path, MAX_BYTES), shown(path))
        return answer._replace(contents=folder_contents(folder))
    except (BadInput, OSError) as error:
        return no_answer(str(error))


def trimmed(config: dict[str, Any], prefix: str = "") -> tuple[dict[str, Any], list[str]]:
    """Return the config without its big or useless values, and their dotted keys."""
    kept, left_out = {}, []
    for key, value in sorted(config.items()):
        if key not in USELESS and isinstance(value, dict) and len(value) <= _MAX_KEYS:
            kept[key], inner = trimmed(value, f"{prefix}{key}.")
            left_out += inner
        elif key in USELESS or len(json.dumps(value)) > _MAX_VALUE_BYTES:
            left_out.append(prefix + key)
        else:
            kept[key] = value
    return kept, left_out


def _is_deeper(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_deeper(each, depth - 1) for each in children)
