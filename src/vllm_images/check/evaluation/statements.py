"""Follow a statement."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from vllm_images.check.evaluation import operators
from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.expressions import assign
from vllm_images.check.evaluation.modules import Imported
from vllm_images.check.evaluation.objects import attribute, is_instance
from vllm_images.check.evaluation.paths import Changes, Jump, Landing
from vllm_images.check.evaluation.values import (
    MANY,
    MISSING,
    UNKNOWN,
    Error,
    Frame,
    Function,
    Raised,
    Unknown,
    raised,
)
from vllm_images.check.python.statements import touched
from vllm_images.check.python.syntax import dotted

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

_MOST_ROUNDS = 64  # of a while loop, after which its count is unknown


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
        frame.loops.append((broken, continued))
        try:
            machine.run(node.body, frame)
        finally:
            frame.loops.pop()

    def whole(broken: Landing) -> None:
        for item in _rounds(machine, node, frame):
            way = functools.partial(machine.paths.follow, functools.partial(once, item, broken))
            if item is not MANY:
                way()
            else:  # the second round sees what the first may have changed
                machine.paths.perhaps(way)
                machine.paths.perhaps(way)
        machine.run(node.orelse, frame)

    machine.paths.follow(whole)


def _rounds(machine: Machine, node: ast.For | ast.While, frame: Frame) -> Iterator[object]:
    if isinstance(node, ast.For):
        yield from machine.items(machine.value(node.iter, frame))
        return
    for _ in range(_MOST_ROUNDS):
        if (goes_on := machine.test(node.test, frame)) is False:
            return
        if goes_on is None:
            break
        machine.count(1)
        yield None
    yield MANY


def _jump(machine: Machine, node: ast.Return | ast.Break | ast.Continue, frame: Frame) -> None:
    if isinstance(node, ast.Return):
        assert frame.returns
        landing, value, depth = frame.returns, node.value and machine.value(node.value, frame), 0
    else:
        landing = frame.loops[-1][isinstance(node, ast.Continue)]
        value, depth = None, len(frame.loops)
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
        raise raised(AssertionError, str(message))


def _try(machine: Machine, node: ast.Try, frame: Frame) -> None:
    paths, unsure = machine.paths, list[Changes]()
    mark, doubts = len(paths.log), paths.doubts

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
        kind = machine.value(handlers[0].type, frame) if handlers[0].type else Exception
        machine.branch(
            kind is Exception or is_instance(machine, error.error, kind),
            lambda: handle(handlers[0], error),
            lambda: offer(error, handlers[1:]),
        )

    def body() -> None:
        try:
            try:
                machine.run(node.body, frame)
            finally:
                unsure.extend([paths.changes(mark)] if paths.doubts != doubts else [])
        except Raised as error:
            offer(error, node.handlers)
        else:
            machine.run(node.orelse, frame)

    def after_unseen_error(handler: ast.ExceptHandler) -> None:
        paths.blur(unsure[0])
        handle(handler, None)

    def ways() -> Iterator[Callable[[], object]]:
        yield body
        yield from (functools.partial(after_unseen_error, h) for h in node.handlers if unsure)

    frame.cleanups.append((node.finalbody, len(frame.loops)))
    try:
        try:
            paths.either(ways())
        finally:
            frame.cleanups.pop()
    except Raised:
        machine.run(node.finalbody, frame)
        raise
    machine.run(node.finalbody, frame)


def _with(machine: Machine, node: ast.With, frame: Frame) -> None:
    body = node.body
    for item in node.items:
        if item.optional_vars:
            assign(machine, item.optional_vars, UNKNOWN, frame)
        manager = item.context_expr
        if isinstance(manager, ast.Call) and dotted(manager.func).endswith("suppress"):
            handler = ast.ExceptHandler(ast.Tuple(manager.args), None, [])
            body = [ast.copy_location(ast.Try(body, [handler], [], []), node)]
    machine.run(body, frame)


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
        machine.paths.doubts += 1  # any import may fail


def _function(machine: Machine, node: ast.FunctionDef, frame: Frame) -> None:
    # Decorators are known by name. The others are taken to keep what the function does.
    names = (dotted(getattr(each, "func", each)).rpartition(".")[2] for each in node.decorator_list)
    function = Function(node, frame, frozenset(names))
    if "setter" not in function.decorators:
        is_manager = "contextmanager" in function.decorators
        machine.paths.write(frame.names, node.name, UNKNOWN if is_manager else function)


def _class(machine: Machine, node: ast.ClassDef, frame: Frame) -> None:
    cls = Class(machine, node, frame)
    machine.paths.write(frame.names, node.name, cls)
    for each in reversed(node.decorator_list):
        with suppress(Raised):
            if not isinstance(decorator := machine.value(each, frame), Unknown):
                machine.call(decorator, [cls])


def _nonlocal(machine: Machine, node: ast.Nonlocal, frame: Frame) -> None:
    frame.outer_names.update(node.names)


def _match(machine: Machine, node: ast.Match, frame: Frame) -> None:
    machine.value(node.subject, frame)
    for each in (part for case in node.cases for part in ast.walk(case.pattern)):
        if name := getattr(each, "name", None) or getattr(each, "rest", None):
            machine.paths.write(frame.names, name, UNKNOWN)
    cases = [functools.partial(machine.run, case.body, frame) for case in node.cases]
    machine.paths.either([*cases, lambda: None])


def other(machine: Machine, node: ast.stmt, frame: Frame) -> None:
    """Forget what a statement of any other kind may bind."""
    for name in touched(node):
        machine.paths.write(frame.names, name, UNKNOWN)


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
    ast.Nonlocal: _nonlocal,
    ast.Match: _match,
    **dict.fromkeys((ast.Assign, ast.AnnAssign), _assignment),
    **dict.fromkeys((ast.For, ast.While), _loop),
    **dict.fromkeys((ast.Return, ast.Break, ast.Continue), _jump),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _import),
}
