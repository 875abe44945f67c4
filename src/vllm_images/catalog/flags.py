"""Bring every way of writing `serve.args` and `serve.speculative` to one form, typed as JSON."""

import json
import math
import re
from typing import Any

from vllm_images.catalog.document import Node, add_key
from vllm_images.catalog.flag_view import JSON_FLAG_ENDINGS, full_name
from vllm_images.catalog.merge import ADDS
from vllm_images.catalog.yaml_tree import MAX_DEPTH, TOO_DEEP
from vllm_images.errors import Where
from vllm_images.runtime.serving.argv import SPECULATIVE, flag_name
from vllm_images.runtime.serving.secrecy import is_secret, is_secret_key

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_BOOLEANS = dict.fromkeys(("true", "True", "TRUE"), True)
_BOOLEANS |= dict.fromkeys(("false", "False", "FALSE"), False)
_NAME_FLAG_ENDINGS = ("revision", "served-model-name")  # 1.10 is a name there, not a number


def normalise_serve(serve: Node) -> Node:
    """Normalise one file's `serve` before merging, so that two spellings of a flag meet."""
    if not isinstance(serve.value, dict):
        return serve
    result = dict(serve.value)
    if "speculative" in result:
        result["speculative"] = _speculative(result["speculative"])
    if "args" in result:
        args = _args(_unpasted(result["args"], is_json=True))
        if SPECULATIVE in args.mapping:
            _combine(result, "speculative", _speculative(args.mapping.pop(SPECULATIVE)))
        if "model" in args.mapping:
            add_key(result, "model", args.mapping.pop("model"))
        result["args"] = args
    return serve._replace(value=result)


def typed_flags(serve: Node) -> dict[str, Any]:
    """Return every flag by name, the speculative config among them."""
    nodes = dict(serve.mapping["args"].mapping) if "args" in serve.mapping else {}
    if "speculative" in serve.mapping and serve.mapping["speculative"].mapping:
        nodes[SPECULATIVE] = serve.mapping["speculative"]
    flags = {}
    for name, node in sorted(nodes.items()):
        value = _typed(node)
        if isinstance(node.value, str) and value is not None:
            number = _typed(node._replace(unquoted=True))
            if name.endswith(_NAME_FLAG_ENDINGS):
                value = node.value
            elif type(number) in (int, float) and json.dumps(number) == node.value:
                value = number  # "8" and 8 give one argv, so they give one image
        if is_secret(full_name(name)) and not isinstance(value, bool | None):
            variable = "HF_TOKEN" if name == "hf-token" else "VLLM_API_KEY"
            raise secret_error(name, node.where, variable)
        if value is not None:
            flags[name] = value
    return flags


def secret_error(name: str, where: Where, variable: str) -> Exception:
    return where.error(
        f"{name} is a secret, which must not be baked into an image; "
        f"list {variable} under run.secrets to pass it by name at run time"
    )


def _args(args: Node) -> Node:
    if not isinstance(args.value, dict):
        return args
    flags: dict[str, Node] = {}
    for spelling, node in args.value.items():
        name, keys = flag_name(spelling)
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", name) or not all(keys):
            raise node.where.error(f"{spelling!r} is not a flag; write `long-flag-name: value`")
        if name.startswith("no-") and node.unquoted and str(node.value) in _BOOLEANS:
            name, node = name[3:], node._replace(value=json.dumps(not _BOOLEANS[str(node.value)]))
        node = _unpasted(node, is_json=not keys and name.endswith(JSON_FLAG_ENDINGS))
        if len(keys) > MAX_DEPTH:
            raise node.where.error(TOO_DEEP)
        for key in reversed(keys):
            node = Node({key: node}, node.where)
        (_combine if keys else add_key)(flags, name, node)
    return args._replace(value=flags)


def _combine(mapping: dict[str, Node], key: str, node: Node) -> None:
    if key in mapping and mapping[key].mapping and node.mapping:
        inner = dict(mapping[key].mapping)
        for name, child in node.mapping.items():
            _combine(inner, name, child)
        mapping[key] = mapping[key]._replace(value=inner)
    else:
        add_key(mapping, key, node)


def _speculative(node: Node) -> Node:
    node = _unpasted(node, is_json=True)
    keys: dict[str, Node] = {}
    for key, child in node.mapping.items():
        add_key(keys, key.lstrip("-").replace("-", "_"), child)
    return node._replace(value=keys) if keys else node


def _unpasted(node: Node, is_json: bool) -> Node:
    """JSON pasted as a string becomes the mapping that it spells."""
    start = r"\s*\{" if is_json else r"\s*\{\s*[\"“}]"  # a chat template starts with {{ or {%
    if not isinstance(node.value, str) or not re.match(start, node.value):
        return node

    def number(text: str) -> Node:
        return Node(text, node.where, unquoted=True)

    def pairs(items: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in items:
            if key in mapping:
                raise node.where.error(f"{key} is set twice in this JSON; keep one of them")
            mapping[key] = value
        return mapping

    try:
        parsed = json.loads(
            node.value, object_pairs_hook=pairs, parse_int=number, parse_float=number
        )
    except json.JSONDecodeError as error:
        hint = "; it has curly quotes" if re.search("[“”]", node.value) else ""
        near = node.value[max(error.pos - 15, 0) : error.pos + 15].strip()
        raise node.where.error(f"broken JSON: {error.msg}, near {near!r}{hint}") from None
    except RecursionError:
        raise node.where.error(TOO_DEEP) from None
    return from_json(parsed, node.where)._replace(replace=node.replace)


def from_json(value: Any, where: Where, depth: int = 0) -> Node:
    if depth > MAX_DEPTH:
        raise where.error(TOO_DEEP)
    if isinstance(value, Node):
        return value
    if isinstance(value, dict):
        return Node({key: from_json(each, where, depth + 1) for key, each in value.items()}, where)
    if isinstance(value, list):
        return Node([from_json(each, where, depth + 1) for each in value], where)
    return Node(value, where) if isinstance(value, str) else Node(json.dumps(value), where, True)


def _typed(node: Node) -> Any:
    if isinstance(node.value, dict):
        for key, child in node.value.items():
            if is_secret_key(key) and type(_typed(child)) in (str, int, float):
                raise secret_error(key, child.where, "a variable")
        typed = {key: _typed(child) for key, child in node.value.items() if not ADDS.search(key)}
        for key in (key[:-1] for key in node.value if ADDS.search(key)):
            earlier = typed[key] if isinstance(typed.get(key), list) else []
            added = (
                item.text(f"an item of {key}+").split(",") for item in node.value[f"{key}+"].items
            )
            typed[key] = [*earlier, *(word for words in added for word in words)]
        return dict(sorted(typed.items()))
    if isinstance(node.value, list):
        return [_typed(child) for child in node.value]
    if re.search("[\0\ud800-\udfff]", node.value):
        raise node.where.error(
            "this value has a NUL or an invalid Unicode character, which a command line cannot "
            "hold; remove it"
        )
    if node.is_null:
        return None
    if node.unquoted and _NUMBER.fullmatch(node.value) and math.isfinite(float(node.value)):
        return json.loads(node.value)
    return _BOOLEANS.get(node.value, node.value) if node.unquoted else node.value
