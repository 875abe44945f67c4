"""Read and write attributes, and tell what kind of thing a value is."""

from __future__ import annotations

import collections.abc
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.methods import method_of
from vllm_images.check.evaluation.modules import Module
from vllm_images.check.evaluation.operators import item_of
from vllm_images.check.evaluation.records import Declared, is_record, is_tuple
from vllm_images.check.evaluation.values import (
    DATA,
    MANY,
    MISSING,
    UNKNOWN,
    Constant,
    Error,
    Field,
    Function,
    Hint,
    Instance,
    Native,
    Partial,
    Raised,
    Unknown,
    all_of,
    any_of,
    candidates,
    is_live,
    may_be_code,
    reachable,
    unknown_from,
)

if TYPE_CHECKING:
    from vllm_images.check.evaluation.machine import Machine

_ABSTRACT = {name: getattr(collections.abc, name) for name in collections.abc.__all__}
NO_DEFAULT, FIELD_INFO = Constant("dataclasses.MISSING"), Unknown("pydantic.fields.FieldInfo")


@dataclass(frozen=True)
class Super:
    owner: Class
    self: object


def attribute(machine: Machine, value: object, name: str) -> object:
    """Return a value's attribute: MANY if it may have one, else MISSING."""
    if isinstance(value, Instance):
        return _of_instance(machine, value, name)
    if isinstance(value, Unknown):
        is_named = value.name and not value.name.endswith(")")
        if is_named:
            return machine.foreign(f"{value.name}.{name}")
        held = candidates(value)
        return unknown_from(
            *(e.attributes.get(name, e) if isinstance(e, Instance) else e for e in held)
        )
    if isinstance(value, Class):
        return _of_class(machine, value, name)
    if isinstance(value, Module):
        return _of_module(machine, value, name)
    if isinstance(value, Super):
        cls = value.self.cls if isinstance(value.self, Instance) else value.self
        if name == "__getitem__" and isinstance(cls, Class) and cls.is_enum and cls.look_up:
            return Native(functools.partial(item_of, cls.members))
        found = cls.find(name, after=value.owner) if isinstance(cls, Class) else MANY
        if name == "__init__" and found is MISSING and not is_record(cls):
            return Native(lambda: None)
        is_read = found is not MISSING and found is not MANY
        return (
            _bound(machine, found, value.self, cls, name) if is_read else unknown_from(value.self)
        )
    if isinstance(value, Declared | Field):
        return _of_field(value, name)
    if isinstance(value, DATA):
        return method_of(machine, value, name) if hasattr(value, name) else MISSING
    if value is object and name == "__setattr__":
        return machine.library["setattr"]
    return MANY


def _of_field(value: Declared | Field, name: str) -> object:
    """Return an attribute of one of a dataclass's fields, or of pydantic's FieldInfo."""
    if isinstance(value, Declared):
        if name == "name":
            return value.name
        value = Field(value.field) if value.field.is_pydantic else value.field
    absent = None if value.is_pydantic else NO_DEFAULT
    if name == "init" and MANY not in value.options:
        return value.options.get(name, None if value.is_pydantic else True)
    if name == "metadata" and value.is_pydantic:
        return value.options.get(name, UNKNOWN)
    if name == "default_factory":
        return absent if value.factory is MISSING else value.factory
    if name == "default":
        return absent or UNKNOWN if value.default is MISSING else value.default
    return UNKNOWN


def _of_instance(machine: Machine, instance: Instance, name: str) -> object:
    machine.clues.append(name)
    if (found := instance.attributes.get(name, MISSING)) is not MISSING:
        is_sure = found is MANY and instance.cls.find(name) not in (MISSING, MANY)
        return UNKNOWN if is_sure else found
    if name in ("__class__", "__dict__"):
        return class_of(instance) if name == "__class__" else instance.attributes
    if instance.cls.is_enum and name in instance.cls.members:
        return instance.cls.members[name]
    found = instance.cls.find(name)
    if name == "_asdict" and found is MANY and is_tuple(instance.cls):
        return Native(lambda: {k: v for k, v in instance.attributes.items() if k is not MANY})
    if isinstance(found, Function):
        return _bound(machine, found, instance, instance.cls, name)
    if MANY in instance.attributes or (
        found is MISSING and (name[:2] == "__" or instance.cls.is_enum)
    ):
        return MANY if found is MISSING or found is MANY else UNKNOWN
    if found is MISSING:
        return _by_getattr(machine, instance.cls.find("__getattr__"), [instance, name])
    return _bound(machine, found, instance, instance.cls, name)


def class_of(instance: Instance) -> object:
    """A stand-in for an object of another package has `_is_a`, as its class is not known."""
    return instance.cls if instance.cls.find("_is_a") is MISSING else UNKNOWN


def _of_class(machine: Machine, cls: Class, name: str) -> object:
    if name in ("__name__", "__qualname__"):
        return cls.name
    if name == "__mro__":
        return tuple(MANY if each == UNKNOWN else each for each in cls.lineage + _unread(cls))
    if cls.is_enum and (name in cls.members or name == "__members__"):
        return cls.members.get(name, cls.members)
    if not cls.is_as_written:
        return MANY
    found = cls.find(name)
    cls.is_as_written = found is not MISSING or name != "register"  # as a virtual subclass
    if found is MISSING and (name.startswith("__") or name in ("forward", "mro") or cls.is_enum):
        return UNKNOWN if name in ("__init__", "forward") else MANY
    return _bound(machine, found, MISSING, cls, name)


def _unread(cls: Class) -> list[object]:
    return [UNKNOWN] if any(not name or name.startswith("vllm") for name in cls.foreign) else []


def _of_module(machine: Machine, module: Module, name: str) -> object:
    found = module.own(name)
    if found is MISSING:
        found = _by_getattr(machine, module.own("__getattr__"), [name])
    if found is MISSING or found is MANY:
        return machine.submodule(module, name) or MANY
    return found


def _by_getattr(machine: Machine, function: object, arguments: list[object]) -> object:
    if not isinstance(function, Function):
        return MISSING if function is MISSING else MANY
    try:
        found = machine.call(function, arguments)
    except Raised as error:
        if AttributeError in error.error.kinds:
            return MISSING
        raise
    return MANY if found == UNKNOWN and not is_live(found) else found


def _bound(machine: Machine, member: object, instance: object, cls: object, name: str) -> object:
    if isinstance(member, Field):
        return UNKNOWN if member.default is MISSING else member.default
    if isinstance(member, Unknown) and may_be_code(member):  # which may be a descriptor
        return machine.call(member, [instance])
    if not isinstance(member, Function) or "staticmethod" in member.decorators:
        return member
    if "classmethod" in member.decorators:
        return Partial(member, [cls], {})
    is_property = "property" in member.decorators or "cached_property" in member.decorators
    if not isinstance(instance, Instance):
        return UNKNOWN if is_property else member
    if not is_property:
        return Partial(member, [instance], {})
    value = machine.call(member, [instance])
    if "cached_property" in member.decorators:
        machine.paths.write(instance.attributes, name, value)
    return value


def set_attribute(machine: Machine, target: object, name: object, value: object) -> None:
    paths = machine.paths
    if isinstance(target, Instance) and isinstance(name, str) and not is_tuple(target.cls):
        member = target.cls.find(name)
        is_property = isinstance(member, Function) and "property" in member.decorators
        if is_property or name[:2] == "__" or (isinstance(member, Unknown) and may_be_code(member)):
            machine.escape(target, member, value)
        else:
            paths.write(target.attributes, name, value)
    elif isinstance(target, Class | Module) and isinstance(name, str):
        target.own(name)
        paths.write(target.names, name, value)
        if isinstance(target, Class) and name[:2] == "__" and not isinstance(value, str):
            target.is_plain = False
    elif isinstance(target, Function) and isinstance(name, str) and name[:2] != "__":
        paths.lose(value)  # a function's own attributes read as unknown
    elif isinstance(target, Unknown) and isinstance(name, str) and not may_be_code(target):
        for each in [each for each in reachable([target]) if isinstance(each, Instance)]:
            old = each.attributes.get(name, MANY)
            paths.write(each.attributes, name, MANY if old is MANY else unknown_from(old, value))
        paths.lose(value)
    else:
        machine.escape(target, value)


def has_attribute(machine: Machine, value: object, name: str) -> bool | None:
    found = attribute(machine, value, name)
    return None if found is MANY or isinstance(value, Unknown) else found is not MISSING


def is_callable(value: object) -> bool | None:
    if isinstance(value, Instance):
        return None if value.cls.find("__call__") is not MISSING else False
    if isinstance(value, Unknown | Hint):
        return None
    return isinstance(value, Function | Partial | Native | Class | type)


def is_instance(machine: Machine, value: object, kind: object) -> bool | None:
    if isinstance(kind, Hint) and kind.origin == "Union":
        kind = kind.arguments
    if type(kind) is tuple:
        return any_of(is_instance(machine, value, each) for each in kind)
    if isinstance(value, Unknown) or (isinstance(kind, Class) and not kind.is_as_written):
        return None
    if kind == FIELD_INFO:
        return isinstance(value, Field) and value.is_pydantic
    if isinstance(kind, Class) and kind.is_protocol:
        return _fits_protocol(machine, value, kind)
    if isinstance(value, Instance):
        if isinstance(ask := value.cls.find("_is_a"), Function) and kind not in value.cls.mro:
            return machine.truth(machine.call(ask, [value, kind]))
        return is_subclass(value.cls, kind)
    if isinstance(value, Error):
        return any_of(is_subclass(each, kind) for each in value.kinds)
    if isinstance(value, Class | type):
        return None if isinstance(kind, Unknown) else kind in (type, object)
    if not isinstance(value, DATA):
        return False if isinstance(kind, Class) or kind in DATA else None
    if isinstance(kind, Unknown):
        package, _, name = kind.name.rpartition(".")
        if package in ("typing", "collections.abc") and name in _ABSTRACT:
            return isinstance(value, _ABSTRACT[name])
        return False if package.startswith(("torch", "transformers", "pathlib")) else None
    if isinstance(kind, type):
        return isinstance(value, kind)
    return value is None if kind is None else _never_if_read(kind)


def is_subclass(cls: object, kind: object) -> bool | None:
    if type(kind) is tuple:
        return any_of(is_subclass(cls, each) for each in kind)
    if isinstance(cls, type):
        return issubclass(cls, kind) if isinstance(kind, type) else _never_if_read(kind)
    if not isinstance(cls, Class) or kind is UNKNOWN:
        return None
    if kind is object or kind in cls.mro:
        return True
    if any_of(is_subclass(each, kind) for each in cls.mro if isinstance(each, type)):
        return True
    if _unread(cls) or (isinstance(kind, Class) and kind.is_protocol):
        return None
    if isinstance(kind, Unknown):  # an abstract class may go by the methods alone
        is_concrete = kind.name.startswith(("torch", "transformers", "pathlib"))
        return False if is_concrete and not cls.foreign else None
    return None if isinstance(kind, type) and cls.foreign and not cls.is_enum else False


def _never_if_read(kind: object) -> bool | None:
    return False if isinstance(kind, Class) else None


def _fits_protocol(machine: Machine, value: object, protocol: Class) -> bool | None:
    if isinstance(value, Instance) and protocol in value.cls.mro:
        return True
    wanted = {name for each in protocol.lineage for name in [*each.statements, *each.annotations]}
    public = sorted(name for name in wanted if not name.startswith("__"))
    return all_of(has_attribute(machine, value, name) for name in public)
