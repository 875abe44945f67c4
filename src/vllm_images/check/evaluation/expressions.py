"""Work out the value of an expression."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from vllm_images.check.evaluation import operators
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.methods import as_set, entries, mapping, set_item
from vllm_images.check.evaluation.objects import Super, attribute, set_attribute
from vllm_images.check.evaluation.values import (
    LARGEST,
    MANY,
    MISSING,
    SCALARS,
    UNKNOWN,
    Frame,
    Function,
    GaveUp,
    Hint,
    Instance,
    Keywords,
    Lazy,
    Unknown,
    Vague,
    all_of,
    as_value,
    negated,
    shown,
    unknown_from,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

YIELDED = "<yielded>"  # a generator is followed to its end, and this name holds its items
_COMPARISONS: dict[type[ast.cmpop], str] = {
    ast.Lt: "__lt__",
    ast.LtE: "__le__",
    ast.Gt: "__gt__",
    ast.GtE: "__ge__",
    ast.Eq: "__eq__",
}
_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def _name(machine: Machine, node: ast.Name, frame: Frame) -> object:
    scope: Frame | None = frame
    while scope:
        if scope.cls is None or scope is frame:  # a class's names are hidden from its methods
            found = scope.names.get(node.id, MISSING)
            if found is MISSING and scope.cls:
                found = scope.cls.own(node.id)
            if found is not MISSING:
                return found
        scope = scope.parent
    found = frame.module.own(node.id)
    if found is MISSING and node.id in ("exec", "eval", "locals"):
        return unknown_from(frame.names)
    builtin = machine.library.get(node.id, UNKNOWN)
    return builtin if found is MISSING or found is MANY else found


def _attribute(machine: Machine, node: ast.Attribute, frame: Frame) -> object:
    found = attribute(machine, machine.value(node.value, frame), node.attr)
    return UNKNOWN if found is MISSING else found


def _call(machine: Machine, node: ast.Call, frame: Frame) -> object:
    called = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
    if called == "super" and frame.function and (owner := frame.function.frame.cls):
        parameters = frame.function.node.args.args
        return Super(owner, frame.names.get(parameters[0].arg)) if parameters else UNKNOWN
    if called == "cast" and len(node.args) == 2:  # its type would cost a file to read
        return machine.value(node.args[1], frame)
    receiver = None
    if isinstance(node.func, ast.Attribute):
        function = machine.attribute(receiver := machine.value(node.func.value, frame), called)
    else:
        function = machine.value(node.func, frame)
    arguments = _spread(machine, node.args, frame)
    is_clear = all(each is not MANY for each in arguments)
    named: Keywords = {}
    for keyword in node.keywords:
        value = machine.value(keyword.value, frame)
        for key, each in [(keyword.arg, value)] if keyword.arg else entries(machine, value):
            is_clear &= isinstance(key, str)
            named[shown(key)] = each
    if isinstance(function, Unknown):
        arguments.append(receiver)  # a method gets its object too
    return machine.call(function if is_clear else unknown_from(function), arguments, named, called)


def _spread(machine: Machine, nodes: Iterable[ast.expr], frame: Frame) -> list[object]:
    items: list[object] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += machine.items(machine.value(node.value, frame))
        else:
            items.append(machine.value(node, frame))
    if len(items) > LARGEST:
        raise GaveUp
    return items


def _list(machine: Machine, node: ast.List, frame: Frame) -> object:
    made = _spread(machine, node.elts, frame)
    if not made and machine.paths.depth:
        machine.paths.note_new(made)
    return made


def _dictionary(machine: Machine, node: ast.Dict, frame: Frame) -> object:
    pairs: list[tuple[object, object]] = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key:
            pairs.append((machine.value(key, frame), machine.value(value, frame)))
        else:
            pairs += entries(machine, machine.value(value, frame))
    return mapping(machine, pairs)


def _boolean(machine: Machine, node: ast.BoolOp, frame: Frame, start: int = 0) -> object:
    decisive = isinstance(node.op, ast.Or)
    for number, operand in enumerate(node.values[start:-1], start + 1):
        value = machine.value(operand, frame)
        truth = machine.truth(value)
        if truth is decisive:
            return value
        if truth is None:
            rest = machine.paths.perhaps(functools.partial(_boolean, machine, node, frame, number))
            truth = decisive if machine.truth(rest) is decisive else None
            return Unknown(truth=truth, holds=unknown_from(value, rest).holds)
    return machine.value(node.values[-1], frame)


def _choice(machine: Machine, node: ast.IfExp, frame: Frame) -> object:
    return machine.branch(
        machine.test(node.test, frame),
        lambda: machine.value(node.body, frame),
        lambda: machine.value(node.orelse, frame),
    )


def _comparison(machine: Machine, node: ast.Compare, frame: Frame) -> object:
    left, answers = machine.value(node.left, frame), []
    for op, operand in zip(node.ops, node.comparators, strict=True):
        right = machine.value(operand, frame)
        within = right
        if isinstance(op, ast.In | ast.NotIn):
            within = machine.items(right) if type(right) in (Lazy, Instance) else right
        cls = left.cls if type(left) is type(right) is Instance and left.cls is right.cls else None
        if cls and isinstance(own := cls.find(_COMPARISONS.get(type(op), "")), Function):
            answer = machine.call(own, [left, right])
            answers.append(answer if isinstance(answer, bool) else None)
        else:
            answers.append(operators.compared(op, left, within))
        if answers[-1] is False:
            break
        left = right
    return as_value(all_of(answers))


def _unary(machine: Machine, node: ast.UnaryOp, frame: Frame) -> object:
    if isinstance(node.op, ast.Not):
        return as_value(negated(machine.test(node.operand, frame)))
    return operators.applied(node.op, machine.value(node.operand, frame))


def _binary(machine: Machine, node: ast.BinOp, frame: Frame) -> object:
    left, right = machine.value(node.left, frame), machine.value(node.right, frame)
    if any(isinstance(each, Instance) and not each.cls.is_enum for each in (left, right)):
        return machine.call(UNKNOWN, [left, right])
    return operators.applied(node.op, left, right)


def _subscript(machine: Machine, node: ast.Subscript, frame: Frame) -> object:
    container, key = machine.value(node.value, frame), machine.value(node.slice, frame)
    if isinstance(container, Class) and container.is_enum and container.look_up:
        return machine.call(container.look_up, [container, key])
    if isinstance(container, Class) and container.is_enum and container.members:
        return operators.item_of(container.members, key)
    if isinstance(container, Instance):
        method = container.cls.find("__getitem__")
        if isinstance(method, Function) and not method.decorators:
            return machine.call(method, [container, key])
        return machine.call(container, [key])
    origin = container
    if isinstance(container, Unknown):
        package, _, origin = container.name.rpartition(".")
        if package not in ("typing", "typing_extensions", "pydantic", "dataclasses"):
            return unknown_from(container)
        origin = container if origin in ("Protocol", "Generic") else origin
    elif not isinstance(container, Class | type):
        return operators.item_of(container, key)
    elif isinstance(container, Class) and not container.is_as_written:
        return UNKNOWN
    arguments = key if isinstance(key, tuple) else (key,)
    if origin == "Literal":  # which takes the values of another as its own
        arguments = tuple(v for each in arguments for v in getattr(each, "arguments", [each]))
        machine.paths.spend(len(arguments))
    return Hint(origin, arguments)


def _slice(machine: Machine, node: ast.Slice, frame: Frame) -> object:
    bounds = [each and machine.value(each, frame) for each in (node.lower, node.upper, node.step)]
    return slice(*bounds) if all(isinstance(e, int | None) for e in bounds) else UNKNOWN


def _text(machine: Machine, node: ast.JoinedStr, frame: Frame) -> object:
    parts = [_part(machine, each, frame) for each in node.values]
    text = "".join(part for part, _ in parts)
    is_whole = len(text) < LARGEST and all(is_exact for _, is_exact in parts)
    return text if is_whole else Vague(text=text[:LARGEST])


def _part(machine: Machine, node: ast.expr, frame: Frame) -> tuple[str, bool]:
    value = machine.value(node.value if isinstance(node, ast.FormattedValue) else node, frame)
    if not isinstance(node, ast.FormattedValue):
        return str(value), True
    is_exact = type(value) in (*SCALARS, bool) and not node.format_spec
    return shown(value, {ord("r"): repr, ord("a"): ascii}.get(node.conversion, str)), is_exact


def _comprehension(machine: Machine, node: _Comprehension, frame: Frame) -> object:
    source, paths = machine.value(node.generators[0].iter, frame), machine.paths
    item = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt

    def loop(inner: Frame, number: int, items: list[object]) -> list[object]:
        if number == len(node.generators):
            items.append(machine.value(item, inner))
            return items
        clause = node.generators[number]

        def take(each: object, into: list[object]) -> None:
            assign(machine, clause.target, each, inner)
            test = ast.BoolOp(ast.And(), clause.ifs)
            wanted = machine.truth(_boolean(machine, test, inner)) if clause.ifs else True
            if wanted:
                loop(inner, number + 1, into)
            elif wanted is None:
                paths.perhaps(lambda: paths.lose(*loop(inner, number + 1, [])))
                into.append(MANY)

        for each in machine.items(machine.value(clause.iter, inner) if number else source):
            if each is MANY:
                dropped: list[object] = []
                paths.any_times(functools.partial(take, UNKNOWN, dropped))
                paths.lose(*dropped)
                items.append(MANY)
            else:
                take(each, items)
        return items

    def produce() -> list[object]:
        inner = Frame(frame.module, frame, frame.function)
        inner.names.is_over = True  # each is set before it is read, so no way's value matters
        return loop(inner, 0, [])

    if isinstance(node, ast.GeneratorExp):
        return Lazy(produce, [frame])
    if isinstance(node, ast.DictComp):
        return mapping(machine, entries(machine, produce()))
    return as_set(machine, produce()) if isinstance(node, ast.SetComp) else produce()


def defined(machine: Machine, node: ast.FunctionDef | ast.Lambda, frame: Frame) -> Function:
    """Return a function. At the top of a module, its defaults can wait until they are needed."""
    defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults] * frame.is_local)
    return Function(node, frame, defaults={each: machine.value(each, frame) for each in defaults})


def _named(machine: Machine, node: ast.NamedExpr, frame: Frame) -> object:
    value = machine.value(node.value, frame)
    while frame.parent and not (frame.returns or frame.cls):  # which is a comprehension's
        frame = frame.parent
    assign(machine, node.target, value, frame)
    return value


def _yield(machine: Machine, node: ast.Yield | ast.YieldFrom, frame: Frame) -> object:
    value = node.value and machine.value(node.value, frame)
    more = machine.items(value) if isinstance(node, ast.YieldFrom) else [value]
    machine.paths.write(frame.names, YIELDED, (*machine.items(frame.names.get(YIELDED)), *more))
    return UNKNOWN


def assign(machine: Machine, target: ast.expr, value: object, frame: Frame) -> None:
    """Store a value in a target. MISSING deletes it."""
    if isinstance(target, ast.Name):
        if (is_nonlocal := frame.outer_names.get(target.id)) is False:
            if frame.module.keeps_globals and not machine.paths.is_apart:
                return set_attribute(machine, frame.module, target.id, value)
            return machine.paths.lose(value)  # its module takes the name for unknown
        while is_nonlocal and frame.parent:
            frame = frame.parent
            is_nonlocal = target.id not in frame.names or frame.cls is not None
        machine.paths.write(frame.names, target.id, value)
    elif isinstance(target, ast.Attribute):
        set_attribute(machine, machine.value(target.value, frame), target.attr, value)
    elif isinstance(target, ast.Subscript):
        container = machine.value(target.value, frame)
        set_item(machine, container, machine.value(target.slice, frame), value)
    elif isinstance(target, ast.Tuple | ast.List):
        items: list[object] = (
            [value] * len(target.elts) if value is MISSING else machine.items(value)
        )
        has_star = any(isinstance(each, ast.Starred) for each in target.elts)
        if has_star or operators.length(items) != len(target.elts):
            items = [unknown_from(*items)] * len(target.elts)
        for each, item in zip(target.elts, items, strict=True):
            assign(machine, each.value if isinstance(each, ast.Starred) else each, item, frame)
    return None


EXPRESSIONS: dict[type[ast.AST], Callable[..., object]] = {
    ast.Constant: lambda machine, node, frame: node.value,
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Call: _call,
    ast.BoolOp: _boolean,
    ast.IfExp: _choice,
    ast.Compare: _comparison,
    ast.UnaryOp: _unary,
    ast.BinOp: _binary,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.JoinedStr: _text,
    ast.NamedExpr: _named,
    ast.Lambda: defined,
    ast.List: _list,
    ast.Tuple: lambda machine, node, frame: tuple(_spread(machine, node.elts, frame)),
    ast.Set: lambda m, node, frame: as_set(m, _spread(m, node.elts, frame)),
    ast.Dict: _dictionary,
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), _comprehension),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _yield),
}
