"""Read a config.json, and cut it down to what is worth recording."""

import json
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images.catalog import text
from vllm_images.catalog.lock import CheckpointFiles
from vllm_images.catalog.yaml_tree import MAX_DEPTH
from vllm_images.errors import BadInput, shown
from vllm_images.models import shards
from vllm_images.models.facts import Lack
from vllm_images.models.sizes import INDEX, listed_files, weights_among

NAME = "config.json"
QUANTISATION_NAME, QUANTISATION_KEY = "hf_quant_config.json", "quantization_config"
MAX_BYTES = 16 << 20  # a quantised model may list each of its tensors
_USELESS = ("id2label", "label2id", "_name_or_path")


class Answer(NamedTuple):
    config: dict[str, Any] | None = None
    lack: Lack | None = None
    cause: str = ""
    left_out: tuple[str, ...] = ()
    files: CheckpointFiles = CheckpointFiles()
    damage: str = ""  # to a file of its weights


def no_answer(cause: str) -> Answer:
    return Answer(None, "no answer", cause)


def parse(content: bytes, name: str) -> Answer:
    if len(content) > MAX_BYTES:
        return no_answer(f"{name} is larger than the limit of {MAX_BYTES >> 20} MB")
    too_deep = no_answer(f"{name} is nested deeper than the limit of {MAX_DEPTH}")
    try:
        config = json.loads(decoded := text.decode(content, Path(name)))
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
    if found := re.search(r'"factor"\s*:\s*(NaN|-?Infinity)', decoded):
        cause = f"the RoPE factor must be a number, not {found[1]}"
        return Answer(None, "malformed", f"{name}: {cause}")
    return Answer(config)


def read(folder: Path) -> Answer | None:
    """Return None where the folder has no config.json."""
    path = folder / NAME
    if not os.path.isfile(path):
        return None
    try:
        answer = _read(path)
        files = {each.name: each.stat().st_size for each in os.scandir(folder) if each.is_file()}
        if QUANTISATION_NAME in files and lacks_quantisation(answer.config):
            answer = with_quantisation(answer, _read(folder / QUANTISATION_NAME))
        index = shards.weight_map((folder / INDEX).read_bytes()) if INDEX in files else {}
        damage, f32_bytes = shards.read_shards(folder, set(index.values()) or weights_among(files))
        if INDEX in files and not index:
            damage = f"a {INDEX} that names no tensors; download it again"
        if damage:
            return answer._replace(damage=f"{shown(folder)} holds {damage}")
        listed = listed_files(answer.config or {}, files, index, is_whole=False)
        return answer._replace(files=listed.model_copy(update={"f32_bytes": f32_bytes}))
    except (BadInput, OSError) as error:
        return no_answer(str(error))


def _read(path: Path) -> Answer:
    return parse(text.read_bytes(path, MAX_BYTES), shown(path))


def lacks_quantisation(config: dict[str, Any] | None) -> bool:
    return config is not None and config.get(QUANTISATION_KEY) is None


def with_quantisation(answer: Answer, other: Answer) -> Answer:
    """Put the file of an earlier ModelOpt into the config, as vLLM does when it reads them."""
    if answer.config is None or other.config is None:
        return other if other.lack == "malformed" else answer
    return answer._replace(config=answer.config | {QUANTISATION_KEY: other.config})


def trimmed(
    config: dict[str, Any], others: Collection[str] = (), prefix: str = ""
) -> tuple[dict[str, Any], list[str]]:
    """Return the config without `others` and the values that no rule reads, and their keys."""
    kept, left_out = {}, []
    for key, value in sorted(config.items()):
        if key in _USELESS or prefix + key in others:
            left_out.append(prefix + key)
        elif isinstance(value, dict):
            kept[key], inner = trimmed(value, others, f"{prefix}{key}.")
            left_out += inner
        else:
            kept[key] = value
    return kept, left_out


def needed(left_out: Iterable[str]) -> list[str]:
    """Return the keys that an earlier release's lock left out for their size."""
    return [key for key in left_out if key.rpartition(".")[2] not in _USELESS]


def _is_deeper(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_deeper(each, depth - 1) for each in children)
