"""Follow a call."""

from __future__ import annotations

import ast
import re
from inspect import CO_VARARGS, CO_VARKEYWORDS
from typing import TYPE_CHECKING

from vllm_images.check.evaluation import operators, records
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
    Instance,
    Keywords,
    Names,
    Native,
    Partial,
    Unknown,
    raised,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

_DEEPEST = 32  # calls, which keeps us within Python's own limit
# A function with such a name only looks at its arguments, even where it cannot be read.
_ONLY_LOOKS = re.compile(
    r"_*(try_)?(get|is|has|uses?|supports?|should|requires|can|log|inspect|match|convertor)(_|$)"
)


def call(
    machine: Machine, function: object, arguments: list[object], keywords: Keywords, called: str
) -> object:
    if isinstance(function, Partial):
        arguments, keywords = [*function.arguments, *arguments], function.keywords | keywords
        return call(machine, function.function, arguments, keywords, called)
    if isinstance(function, Function) and _may_enter(machine, function, arguments):
        if (names := _bind(machine, function, arguments, keywords)) is not None:
            return _enter(machine, function, names)
        if not function.decorators and function.frame.module.name.startswith("vllm"):
            raise raised(TypeError, f"{function.name}() does not take the arguments that it gets")
    elif isinstance(function, Class):
        return _construct(machine, function, arguments, keywords)
    elif isinstance(function, type) and issubclass(function, BaseException):
        return Error(function.__mro__, _message(arguments))
    elif isinstance(function, type) and f"{function.__name__}()" in machine.library:
        return call(machine, machine.library[f"{function.__name__}()"], arguments, keywords, "")
    elif isinstance(function, Native) and _accepts(function, arguments, keywords):
        result = function.run(*arguments, **keywords)
        return UNKNOWN if result is MANY else result
    # Another package knows nothing of vLLM's objects, and so does not change them.
    name = function.name if isinstance(function, Unknown) else ""
    if (not name or name.startswith("vllm")) and not _ONLY_LOOKS.match(called):
        for each in (*arguments, *keywords.values()):
            if isinstance(each, Instance):
                machine.paths.forget(each, set())
    return Unknown(f"{name}()") if name.startswith("enum.") else UNKNOWN


def _may_enter(machine: Machine, function: Function, arguments: list[object]) -> bool:
    """Refuse a recursion on an unknown, which nothing would end, and a question about one."""
    is_endless = function in machine.stack and any(isinstance(a, Unknown) for a in arguments)
    is_method = function.frame.cls is not None and "staticmethod" not in function.decorators
    subject = arguments[is_method:][:1]
    is_idle = subject == [UNKNOWN] and _ONLY_LOOKS.match(function.name.rpartition(".")[2])
    return len(machine.stack) < _DEEPEST and not is_endless and not is_idle


def _accepts(function: Native, arguments: list[object], keywords: Keywords) -> bool:
    """Tell whether our stand-in can take these arguments, which a later release may add to."""
    code = getattr(function.run, "__code__", None)
    if code is None:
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
) -> Names | None:
    signature = function.node.args
    positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    defaults = dict(zip(reversed(positional), reversed(signature.defaults), strict=False))
    named = [each.arg for each in signature.kwonlyargs]
    defaults |= {k: v for k, v in zip(named, signature.kw_defaults, strict=True) if v}
    names: Names = dict(zip(positional, arguments, strict=False))
    extra = dict(keywords)
    for name in positional[len(arguments) :] + named:
        if name in extra:
            names[name] = extra.pop(name)
        elif name in defaults:
            names[name] = machine.value(defaults[name], function.frame)
        else:
            return None
    if signature.vararg:
        names[signature.vararg.arg] = tuple(arguments[len(positional) :])
    if signature.kwarg:
        names[signature.kwarg.arg] = extra
    fits = signature.vararg or len(arguments) <= len(positional)
    return names if fits and (signature.kwarg or not extra) else None


def _enter(machine: Machine, function: Function, names: Names) -> object:
    node, home = function.node, function.frame
    # At the top of a module there is no scope but the module, which knows a name's last value.
    outer = home if home.parent or home.function else None
    frame = Frame(home.module, outer, function, names=names)
    if isinstance(node, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node)]
    else:
        body = home.module.text.body(node)
    if function.is_generator is None:
        function.is_generator = _is_generator(node)
    if function.is_generator:
        names[YIELDED] = []

    def run(landing: Landing) -> None:
        frame.returns = landing
        machine.run(body, frame)

    machine.count(1)
    machine.stack.append(function)
    try:
        result = machine.paths.follow(run)
    finally:
        machine.stack.pop()
    return names[YIELDED] if function.is_generator else result


def _is_generator(node: ast.AST) -> bool:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Expr) and isinstance(child.value, ast.Yield | ast.YieldFrom):
            return True
        is_block = isinstance(child, ast.If | ast.For | ast.While | ast.With | ast.Try)
        if is_block and _is_generator(child):
            return True
    return False


def _construct(machine: Machine, cls: Class, arguments: list[object], keywords: Keywords) -> object:
    if any(isinstance(each, type) and issubclass(each, BaseException) for each in cls.mro):
        return Error(tuple(cls.mro), _message(arguments))
    if cls.is_enum:
        return _member(cls, arguments[0]) if len(arguments) == 1 else UNKNOWN
    instance = Instance(cls)
    if records.is_record(cls):
        return records.initialise(machine, instance, arguments, keywords)
    start = cls.find("__init__")
    if isinstance(start, Function) and cls.find("__new__") is MISSING:
        machine.call(start, [instance, *arguments], keywords)
    elif start is not MISSING or arguments or keywords:
        return UNKNOWN
    return instance


def _member(cls: Class, value: object) -> object:
    """Return the enum's member that has this value."""
    for each in cls.members.values():
        is_it = each is value or operators.equal(each.attributes["value"], value)
        if is_it is not False:
            return each if is_it else UNKNOWN
    if cls.find("_missing_") is not MISSING or value is MANY:
        return UNKNOWN
    raise raised(ValueError, f"{value!r} is not a valid {cls.name}")


def _message(arguments: list[object]) -> str:
    return " ".join(map(str, arguments))
