"""Follow a call."""

from __future__ import annotations

import ast
import re
from inspect import CO_VARARGS, CO_VARKEYWORDS
from typing import TYPE_CHECKING

from vllm_images.check.evaluation import instances, operators
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.expressions import YIELDED
from vllm_images.check.evaluation.paths import Landing
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    Error,
    Frame,
    Function,
    GaveUp,
    Instance,
    Keywords,
    Lazy,
    Locals,
    Native,
    Partial,
    Unknown,
    is_live,
    may_be_code,
    raised,
    unknown_from,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

_DEEPEST = 32  # calls, which keeps us within Python's own limit
# A function of another package with such a name only looks at its arguments.
_ONLY_LOOKS = re.compile(
    r"_*(try_)?(get|is|has|uses?|supports?|should|requires|can|log|inspect|match|normalize"
    r"|convertor)(_|$)"
    r"|(id|repr|hash|print|format|dumps|signature|warn)$"
)


def call(
    machine: Machine, function: object, arguments: list[object], keywords: Keywords, called: str
) -> object:
    while isinstance(function, Partial):
        arguments, keywords = [*function.arguments, *arguments], function.keywords | keywords
        function = function.function
    if isinstance(function, Function) and _is_idle(function, arguments):
        return UNKNOWN
    given = [*arguments, *keywords.values()]
    if (
        given
        and instances.is_lost(given[0])
        and _is_method(function)
        and not any(map(is_live, given[1:]))
    ):
        return UNKNOWN  # there is nothing left that it could change or refuse
    if isinstance(function, Function) and _may_enter(machine, function, arguments):
        if (names := _bind(machine, function, arguments, keywords)) is not None:
            return _start(machine, function, names)
        if not function.decorators and function.frame.module.name.startswith("vllm"):
            raise raised(TypeError, f"{function.name}() does not take the arguments that it gets")
    elif isinstance(function, Class):
        if (made := instances.construct(machine, function, arguments, keywords)) is not MISSING:
            return made
        function = Instance(function)
    elif isinstance(function, type) and issubclass(function, BaseException):
        return Error(function.__mro__, instances.message(machine, arguments))
    elif isinstance(function, type) and f"{function.__name__}()" in machine.library:
        return call(machine, machine.library[f"{function.__name__}()"], arguments, keywords, "")
    elif isinstance(function, Native) and _accepts(function, arguments, keywords):
        result = function.run(*arguments, **keywords)
        return UNKNOWN if result is MANY else result
    if function == Unknown("enum.auto"):
        return Unknown("enum.auto()")
    if _only_looks(function, called):
        return UNKNOWN
    machine.escape(function, *given)
    return unknown_from(function, *given)


def _only_looks(function: object, called: str) -> bool:
    is_foreign = isinstance(function, Unknown) and not may_be_code(function)
    return is_foreign and _ONLY_LOOKS.match(called) is not None


def call_somehow(machine: Machine, function: object) -> object:
    """Follow a callback, with arguments that are not known."""
    if not isinstance(function, Function) or function in machine.stack:
        return UNKNOWN
    if len(machine.stack) >= _DEEPEST:
        raise GaveUp
    every = (each for each in ast.iter_child_nodes(function.node.args) if isinstance(each, ast.arg))
    names = Locals((each.arg, UNKNOWN) for each in every)
    machine.stack.append(function)  # while a generator's items are taken too
    try:
        return machine.listed(_start(machine, function, names))
    finally:
        machine.stack.pop()


def _is_method(function: object) -> bool:
    return (
        isinstance(function, Function) and bool(function.frame.cls) and not function.frame.is_local
    )


def _is_idle(function: Function, arguments: list[object]) -> bool:
    """Tell whether a call only asks about an unknown, to which the answer would be unknown too."""
    is_method = function.frame.cls is not None and "staticmethod" not in function.decorators
    subject = arguments[is_method : is_method + 1]
    if not (subject and type(subject[0]) is Unknown) or function.frame.is_local:
        return False
    asks = _ONLY_LOOKS.match(function.name.rpartition(".")[2]) is not None
    return asks and not (is_method and function.frame.module.text.traits(function.node).stores)


def _may_enter(machine: Machine, function: Function, arguments: list[object]) -> bool:
    """Refuse a recursion on an unknown, which nothing would end."""
    is_endless = function in machine.stack and any(isinstance(a, Unknown) for a in arguments)
    return len(machine.stack) < _DEEPEST and not is_endless


def _accepts(function: Native, arguments: list[object], keywords: Keywords) -> bool:
    """Tell whether our stand-in can take these arguments, which a later release may add to."""
    code = getattr(function.run, "__code__", None)
    if code is None:
        return True
    if not keywords and code.co_argcount == len(arguments) + hasattr(function.run, "__self__"):
        return True
    names = code.co_varnames[hasattr(function.run, "__self__") : code.co_argcount]
    takes_any, takes_any_keyword = code.co_flags & CO_VARARGS, code.co_flags & CO_VARKEYWORDS
    needed = names[len(arguments) : len(names) - len(function.run.__defaults__ or ())]
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return bool(
        (takes_any or len(arguments) <= len(names))
        and (takes_any_keyword or keywords.keys() <= set(named))
        and set(needed) <= keywords.keys()
    )


def _bind(
    machine: Machine, function: Function, arguments: list[object], keywords: Keywords
) -> Locals | None:
    signature = function.node.args
    positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    defaults = dict(zip(reversed(positional), reversed(signature.defaults), strict=False))
    named = [each.arg for each in signature.kwonlyargs]
    defaults |= {k: v for k, v in zip(named, signature.kw_defaults, strict=True) if v}
    names = Locals(zip(positional, arguments, strict=False))
    extra = dict(keywords)
    for name in positional[len(arguments) :] + named:
        if name in extra:
            names[name] = extra.pop(name)
        elif name in defaults:
            names[name] = _default(machine, function, defaults[name])
        else:
            return None
    if signature.vararg:
        names[signature.vararg.arg] = tuple(arguments[len(positional) :])
    if signature.kwarg:
        names[signature.kwarg.arg] = extra
    fits = signature.vararg or len(arguments) <= len(positional)
    return names if fits and (signature.kwarg or not extra) else None


def _default(machine: Machine, function: Function, node: ast.expr) -> object:
    if node not in function.defaults:
        function.defaults[node] = machine.constant(node, function.frame)
    return function.defaults[node]


def _start(machine: Machine, function: Function, names: Locals) -> object:
    if function.frame.module.text.traits(function.node).is_generator:

        def produce() -> list[object]:
            _enter(machine, function, own := Locals(names | {YIELDED: ()}))
            return machine.items(own[YIELDED])

        return Lazy(produce, [*names.values(), *[function] * function.frame.is_local])
    if function.decorators.isdisjoint(("cache", "lru_cache")):
        return _enter(machine, function, names)
    # A later call may not run at all, and then gives what the first gave.
    key, mark = (function, *map(operators.as_key, names.values())), len(machine.paths.history)
    if key not in machine.cached:
        return machine.cached.setdefault(key, _enter(machine, function, names))
    result = machine.paths.perhaps(lambda: _enter(machine, function, names))
    machine.paths.blur(machine.paths.history[mark:])
    return machine.paths.common([machine.cached[key], result])


def _enter(machine: Machine, function: Function, names: Locals) -> object:
    node, home = function.node, function.frame
    # At the top of a module there is no scope but the module, which knows a name's last value.
    outer = home if home.parent or home.function else None
    frame = Frame(home.module, outer, function, names=names)
    if isinstance(node, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node)]
    else:
        body = home.module.text.body(node)

    def run(landing: Landing) -> None:
        frame.returns = landing
        if getattr(node, "name", "") == "__post_init__" and _is_method(function):
            instances.finish(machine, body, frame)
        else:
            machine.run(body, frame)

    if is_private := not home.module.text.traits(node).shares_variables:
        names.depth = machine.paths.depth
    else:
        names.is_shared = True
        machine.paths.note_new(names)
    machine.stack.append(function)
    try:
        return machine.paths.follow(run)
    finally:
        names.is_over = is_private
        machine.stack.pop()
