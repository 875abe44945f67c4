"""Read what one function adds to an argument parser.

vLLM writes `group.add_argument("--flag", **model_kwargs["flag"])`, where `model_kwargs` is
`get_kwargs(ModelConfig)`: the flag's type is that of the config class's field.
"""

import ast
from typing import TypedDict

from vllm_images.check.python.syntax import TypeTree, dotted, strings, type_tree

_Origin = list[str]  # [class], or [class, field]


class Option(TypedDict, total=False):
    flags: list[str]
    field: _Origin
    keywords: dict[str, str]  # action, type, nargs and dest
    choices: TypeTree


class ParserFunction(TypedDict):
    options: list[Option]
    all_fields_of: list[str]
    calls: list[str]  # of functions that are handed the parser
    partial: bool  # it adds flags in a way that could not be read
    tweaks: dict[str, list[str]]  # for each field, the options that are changed by hand


def read_function(function: ast.FunctionDef) -> ParserFunction:
    nodes = list(ast.walk(function))
    origins: dict[str, _Origin] = {
        each.arg: ["cls"] for each in function.args.args if each.arg.endswith("_kwargs")
    }
    assignments = [each for each in nodes if isinstance(each, ast.Assign)]
    for node in sorted(assignments, key=lambda each: each.lineno):
        if isinstance(node.targets[0], ast.Name) and (origin := _origin(node.value, origins)):
            origins[node.targets[0].id] = origin
    tweaks = _tweaks(nodes, origins)
    found = ParserFunction(options=[], all_fields_of=[], calls=[], partial=False, tweaks=tweaks)
    for call in (each for each in nodes if isinstance(each, ast.Call)):
        name, flags = dotted(call.func), strings(call.args)
        if not name.endswith(".add_argument"):
            arguments = (*call.args, *(keyword.value for keyword in call.keywords))
            if any(dotted(each).endswith("parser") for each in arguments):
                found["calls"].append(name)
        elif len(flags) == len(call.args):
            found["options"].append(_option(flags, call, origins))
        else:
            _computed_flags(call, nodes, origins, found)
    return found


def _computed_flags(
    call: ast.Call, nodes: list[ast.AST], origins: dict[str, _Origin], found: ParserFunction
) -> None:
    """Read a call in a loop over every field of a class, or over a literal list of flags."""
    for loop in (each for each in nodes if isinstance(each, ast.For) and call in ast.walk(each)):
        over = dotted(loop.iter.func) if isinstance(loop.iter, ast.Call) else ""
        if origin := origins.get(over.removesuffix(".items")):
            found["all_fields_of"].append(origin[0])
            return
        if flags := [text for text in strings(ast.walk(loop.iter)) if text.startswith("--")]:
            found["options"] += [
                Option(flags=[flag], keywords={"action": "unknown"}) for flag in flags
            ]
            return
    found["partial"] = True


def _option(flags: list[str], call: ast.Call, origins: dict[str, _Origin]) -> Option:
    keywords: dict[str, str] = {}
    option = Option(flags=flags, keywords=keywords)
    for keyword in call.keywords:
        if keyword.arg is None and len(origin := _origin(keyword.value, origins)) == 2:
            option["field"] = origin
        elif keyword.arg is None:
            keywords["action"] = "unknown"
        elif keyword.arg in ("action", "type", "nargs", "dest"):
            keywords[keyword.arg] = ast.unparse(keyword.value).strip("'").rpartition(".")[2][:80]
        elif keyword.arg == "choices":
            option["choices"] = _choices(keyword.value)
    return option


def _choices(node: ast.expr) -> TypeTree:
    if isinstance(node, ast.List | ast.Tuple):
        return "of", "Literal", [type_tree(each) for each in node.elts]
    if isinstance(node, ast.BinOp):
        return "of", "Union", [_choices(node.left), _choices(node.right)]
    if isinstance(node, ast.Call) and dotted(node.func).endswith("get_args") and node.args:
        return type_tree(node.args[0])
    return ("unknown",)


def _origin(node: ast.AST, origins: dict[str, _Origin]) -> _Origin:
    """Return the class, field and option key that an expression stands for, as far as it goes."""
    if isinstance(node, ast.Call) and dotted(node.func) == "get_kwargs" and node.args:
        return [dotted(node.args[0])]
    if isinstance(node, ast.Subscript) and (outer := _origin(node.value, origins)):
        return [*outer, *strings([node.slice])]
    if isinstance(node, ast.Dict):  # {**kwargs["field"], "default": None}
        spread = [value for key, value in zip(node.keys, node.values, strict=True) if key is None]
        keeps_type = spread and set(strings(node.keys)) <= {"default", "help"}
        return _origin(spread[0], origins) if keeps_type else []
    return origins.get(dotted(node), [])


def _tweaks(nodes: list[ast.AST], origins: dict[str, _Origin]) -> dict[str, list[str]]:
    tweaks: dict[str, list[str]] = {}
    for node in nodes:
        changed = None
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            changed = node
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend"):
            changed = node.value if isinstance(node.value, ast.Subscript) else None
        if changed and len(origin := _origin(changed, origins)) == 3:
            tweaks.setdefault(origin[1], []).append(origin[2])
    return tweaks
