"""Follow a statement."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from vllm_images.check.evaluation import operators
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.expressions import assign, defined
from vllm_images.check.evaluation.modules import Imported
from vllm_images.check.evaluation.objects import attribute, is_instance
from vllm_images.check.evaluation.paths import Assignment, Jump, Landing
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    Error,
    Frame,
    Function,
    GaveUp,
    Lazy,
    Raised,
    Unknown,
    is_live,
    raised,
    shown,
    unknown_from,
)
from vllm_images.check.python.statements import touched
from vllm_images.check.python.syntax import dotted

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

_MOST_ROUNDS = 64  # of a while loop, after which its count is unknown
# These decorators leave a definition as it is, or are modelled where it is used.
_KNOWN = frozenset(
    """staticmethod classmethod property cached_property cache lru_cache field_validator
    model_validator wraps abstractmethod override overload final deprecated dataclass_transform
    runtime_checkable unique total_ordering""".split()
)


def _expression(machine: Machine, node: ast.Expr, frame: Frame) -> None:
    is_log = isinstance(node.value, ast.Call) and dotted(node.value.func).startswith("logger.")
    if not is_log:
        machine.value(node.value, frame)


def _assignment(machine: Machine, node: ast.Assign | ast.AnnAssign, frame: Frame) -> None:
    if node.value:
        value = machine.value(node.value, frame)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(machine, target, value, frame)


def _change(machine: Machine, node: ast.AugAssign, frame: Frame) -> None:
    old, operand = machine.value(node.target, frame), machine.value(node.value, frame)
    in_place = {ast.Add: "extend", ast.BitOr: "update"}.get(type(node.op))
    if in_place and isinstance(old, list | set | dict):
        machine.call(attribute(machine, old, in_place), [operand])
    elif is_live(old) and not isinstance(old, tuple | frozenset):
        assign(machine, node.target, machine.call(UNKNOWN, [old, operand]), frame)
    else:
        assign(machine, node.target, operators.applied(node.op, old, operand), frame)


def _deletion(machine: Machine, node: ast.Delete, frame: Frame) -> None:
    for target in node.targets:
        assign(machine, target, MISSING, frame)


def _if(machine: Machine, node: ast.If, frame: Frame) -> None:
    machine.branch(
        machine.test(node.test, frame),
        lambda: machine.run(node.body, frame),
        lambda: machine.run(node.orelse, frame),
    )


def _loop(machine: Machine, node: ast.For | ast.While, frame: Frame) -> None:
    def once(item: object, broken: Landing, continued: Landing) -> None:
        if isinstance(node, ast.For):
            assign(machine, node.target, UNKNOWN if item is MANY else item, frame)
        elif item is MANY:
            machine.value(node.test, frame)
        frame.loops.append((broken, continued))
        try:
            machine.run(node.body, frame)
        finally:
            frame.loops.pop()

    def whole(broken: Landing) -> None:
        for item in _rounds(machine, node, frame):
            way = functools.partial(machine.paths.follow, functools.partial(once, item, broken))
            machine.paths.any_times(way) if item is MANY else way()
        machine.run(node.orelse, frame)

    machine.paths.follow(whole)


def _rounds(machine: Machine, node: ast.For | ast.While, frame: Frame) -> Iterator[object]:
    if isinstance(node, ast.For):
        source = machine.value(node.iter, frame)
        items = machine.items(source)
        for item in items:
            mark = len(machine.paths.history)
            yield item
            if _may_differ(source, machine.paths.history[mark:]):
                machine.escape(source, *items)
                yield MANY
                return
        return
    for _ in range(_MOST_ROUNDS):
        if (goes_on := machine.test(node.test, frame)) is False:
            return
        if goes_on is None:
            break
        yield None
    yield MANY


def _may_differ(source: object, changes: list[Assignment]) -> bool:
    """Tell whether these changes, made by a loop's body, may have changed what it goes through."""
    if isinstance(source, Lazy):
        return any(_may_differ(each, changes) for each in source.reads)
    if isinstance(source, list | set | dict):
        return any(each.container is source for each in changes)
    return is_live(source) and not isinstance(source, tuple | frozenset | Class | Unknown)


def _jump(machine: Machine, node: ast.Return | ast.Break | ast.Continue, frame: Frame) -> None:
    if isinstance(node, ast.Return):
        assert frame.returns
        landing, value, depth = frame.returns, node.value and machine.value(node.value, frame), 0
    else:
        landing = frame.loops[-1][isinstance(node, ast.Continue)]
        value, depth = None, len(frame.loops)
        frame.names.depth = -1  # as ways now meet in the loop
    # A jump from a branch goes straight to its landing, so any `finally` on the way is due now.
    pending, frame.cleanups = frame.cleanups, []
    try:
        for body in (body for body, inside in reversed(pending) if inside >= depth):
            machine.run(body, frame)
    finally:
        frame.cleanups = pending
    raise Jump(landing, value)  # in a variable, it would make a cycle through its own traceback


def _raise(machine: Machine, node: ast.Raise, frame: Frame) -> None:
    if node.exc is None:
        raise frame.handling or Raised(Error((UNKNOWN,), ""))
    error = machine.value(node.exc, frame)
    error = machine.call(error, []) if isinstance(error, Class | type) else error
    if not isinstance(error, Error):
        error = Error((UNKNOWN,), dotted(getattr(node.exc, "func", node.exc)))
    raise Raised(error)


def _assert(machine: Machine, node: ast.Assert, frame: Frame) -> None:
    holds = machine.test(node.test, frame)
    if holds is False:
        message = machine.value(node.msg, frame) if node.msg else f"not {ast.unparse(node.test)}"
        raise raised(AssertionError, shown(message))


def _try(machine: Machine, node: ast.Try, frame: Frame) -> None:
    """Follow the body, and each handler too, as anything may raise an error that is not seen."""
    paths, tried = machine.paths, list[Assignment]()
    mark = len(paths.history)

    def handle(handler: ast.ExceptHandler, error: Raised | None) -> None:
        if handler.name:
            paths.write(frame.names, handler.name, error.error if error else UNKNOWN)
        earlier, frame.handling = frame.handling, error
        try:
            machine.run(handler.body, frame)
        finally:
            frame.handling = earlier

    def offer(error: Raised, handlers: list[ast.ExceptHandler]) -> None:
        if not handlers:
            raise error
        kind = machine.value(handlers[0].type, frame) if handlers[0].type else None
        machine.branch(
            kind is None or is_instance(machine, error.error, kind),
            lambda: handle(handlers[0], error),
            lambda: offer(error, handlers[1:]),
        )

    def body() -> None:
        try:
            try:
                machine.run(node.body, frame)
            finally:
                tried.extend(paths.history[mark:])
        except Raised as error:
            offer(error, node.handlers)
        else:
            machine.run(node.orelse, frame)

    def after_unseen_error(handler: ast.ExceptHandler) -> None:
        paths.blur(tried)
        handle(handler, None)

    frame.cleanups.append((node.finalbody, len(frame.loops)))
    try:
        try:
            paths.either([body, *(functools.partial(after_unseen_error, h) for h in node.handlers)])
        finally:
            frame.cleanups.pop()
    except Raised:
        machine.run(node.finalbody, frame)
        raise
    machine.run(node.finalbody, frame)


def _with(machine: Machine, node: ast.With, frame: Frame) -> None:
    """No manager is followed. It may swallow any error, and undo whatever the body does."""
    paths, managers = machine.paths, list[object]()
    for item in node.items:
        managers.append(machine.call(UNKNOWN, [machine.value(item.context_expr, frame)]))
        if item.optional_vars:
            assign(machine, item.optional_vars, managers[-1], frame)
    mark = len(paths.history)
    paths.either([lambda: machine.run(node.body, frame), lambda: paths.blur(paths.history[mark:])])
    machine.escape(*managers)


def _import(machine: Machine, node: ast.Import | ast.ImportFrom, frame: Frame) -> None:
    for alias in node.names:
        top = alias.name.partition(".")[0]
        if isinstance(node, ast.ImportFrom):
            value = Imported(
                alias.name, module=frame.module.absolute(node.module or "", node.level)
            )
        else:
            value = Imported(module=alias.name if alias.asname else top)
        machine.paths.write(frame.names, alias.asname or top, value)


def _function(machine: Machine, node: ast.FunctionDef, frame: Frame) -> None:
    value: object = defined(machine, node, frame)
    for each in reversed(node.decorator_list):
        if (name := _name_of(each)) in ("setter", "deleter"):  # to use one forgets the instance
            return machine.paths.lose(value)
        if name not in _KNOWN:
            value = machine.call(machine.value(each, frame), [value])
        elif isinstance(value, Function):
            value = replace(value, decorators=value.decorators | {name})
        else:
            value = unknown_from(value)
    return machine.paths.write(frame.names, node.name, value)


def _class(machine: Machine, node: ast.ClassDef, frame: Frame) -> None:
    cls = Class(machine, node, frame)
    if frame.is_local:  # what its body reads may yet change
        cls.mro, [cls.own(name) for name in cls.statements]
        if not cls.is_as_written:
            machine.escape(cls, *(machine.value(each.value, frame) for each in node.keywords))
    machine.paths.write(frame.names, node.name, cls)
    for each in reversed([each for each in node.decorator_list if _name_of(each) not in _KNOWN]):
        result: object = UNKNOWN
        with suppress(Raised):
            result = machine.call(machine.value(each, frame), [cls])
        cls.is_altered |= result is not cls
        if result is not cls and not isinstance(result, Unknown):
            machine.paths.write(frame.names, node.name, unknown_from(result))


def _name_of(decorator: ast.expr) -> str:
    return dotted(getattr(decorator, "func", decorator)).rpartition(".")[2]


def _outer(machine: Machine, node: ast.Nonlocal | ast.Global, frame: Frame) -> None:
    frame.outer_names |= dict.fromkeys(node.names, isinstance(node, ast.Nonlocal))


def _match(machine: Machine, node: ast.Match, frame: Frame) -> None:
    part_of_it = unknown_from(machine.value(node.subject, frame))
    for each in (part for case in node.cases for part in ast.walk(case.pattern)):
        if name := getattr(each, "name", None) or getattr(each, "rest", None):
            machine.paths.write(frame.names, name, part_of_it)
    for guard in (case.guard for case in node.cases if case.guard):
        machine.paths.perhaps(functools.partial(machine.value, guard, frame))
    cases = [functools.partial(machine.run, case.body, frame) for case in node.cases]
    machine.paths.either([*cases, lambda: None])


def other(machine: Machine, node: ast.stmt, frame: Frame) -> None:
    """Forget what a definition of any other kind binds, and give up on any other statement."""
    if type(node).__name__ not in ("Pass", "AsyncFunctionDef", "TypeAlias"):
        raise GaveUp
    for name in touched(node):
        machine.paths.write(frame.names, name, unknown_from(*[frame.names] * frame.is_local))


STATEMENTS: dict[type[ast.AST], Callable[..., None]] = {
    ast.Expr: _expression,
    ast.AugAssign: _change,
    ast.Delete: _deletion,
    ast.If: _if,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Try: _try,
    ast.With: _with,
    ast.FunctionDef: _function,
    ast.ClassDef: _class,
    ast.Match: _match,
    **dict.fromkeys((ast.Assign, ast.AnnAssign), _assignment),
    **dict.fromkeys((ast.Nonlocal, ast.Global), _outer),
    **dict.fromkeys((ast.For, ast.While), _loop),
    **dict.fromkeys((ast.Return, ast.Break, ast.Continue), _jump),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _import),
}
