"""Turn a recipe's flags into the values that vLLM's parser would hand to its engine."""

import re
from collections.abc import Collection, Mapping

from vllm_images.catalog.flag_view import whole_number
from vllm_images.check.evaluation import MANY, UNKNOWN, Keywords, Machine, checked
from vllm_images.check.flags.serve_flags import Flag, ServeFlags
from vllm_images.check.python.symbols import Hints

_WITH_UNIT = re.compile(r"[0-9.]+[kKmMgGtT]")


def parsed(
    machine: Machine, serve_flags: ServeFlags, flags: Mapping[str, object], doubted: Collection[str]
) -> Keywords:
    """Return the values by their attributes. A doubted flag, or key of one, is unknown."""
    values: Keywords = {}
    for name, value in flags.items():
        if flag := serve_flags.flag(name):
            value = _without(value, f"--{name}", doubted)
            values[flag.attribute] = _value(machine, flag, value)
    return values


def _without(value: object, subject: str, doubted: Collection[str]) -> object:
    if subject in doubted or (
        isinstance(value, str) and "." in subject and _WITH_UNIT.fullmatch(value)
    ):
        return UNKNOWN
    if isinstance(value, dict):
        inner = {key: _without(each, f"{subject}.{key}", doubted) for key, each in value.items()}
        keys = (each.rpartition(".") for each in doubted)
        return inner | {key: MANY for outer, _, key in keys if outer == subject}
    return list(value) if isinstance(value, list) else value


def _value(machine: Machine, flag: Flag, value: object) -> object:
    if value is UNKNOWN or flag.takes == "unknown":
        return UNKNOWN
    if isinstance(value, bool):
        return value != flag.inverts
    if isinstance(value, dict):
        if flag.converts or not flag.hints.configs:
            return value
        config = machine.find(*flag.hints.configs[0][:2])
        return checked(machine, flag.attribute, value, config, {})
    if flag.takes == "many":
        items = value if isinstance(value, list) else [value]
        hints = flag.hints.items or flag.hints
        return UNKNOWN if flag.converts else [_word(hints, str(each)) for each in items]
    if isinstance(value, list) or (flag.converts and value not in flag.hints.choices):
        return UNKNOWN
    return _word(flag.hints, str(value))


def _word(hints: Hints, word: str) -> object:
    kinds = hints.kinds - {"None"}
    if word in ("", "None") or hints.configs or "dict" in kinds:
        return UNKNOWN
    if re.fullmatch(r"-?[0-9]{1,30}", word) and ("int" in kinds or word in hints.choices):
        return UNKNOWN if "str" in kinds else int(word)
    if kinds == {"int"} and word[-1] in "kKmM":  # not every release takes the larger units
        return whole_number(word) or UNKNOWN
    if kinds == {"float"} and re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e-?[0-9]+)?", word):
        return float(word)
    is_text = hints.choices or hints.members or "str" in kinds
    return word if is_text and not kinds & {"int", "float", "bool"} else UNKNOWN
