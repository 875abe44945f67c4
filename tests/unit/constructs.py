"""Sound Python of many kinds. Each function returns a plain value, and none raises.

Python runs them, and so does the evaluation, which may say that it does not know.
"""

import abc
import bisect
import collections
import collections.abc
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import operator
import random
import typing
from typing import NamedTuple

STATE = {"on": False}
TABLE = {"a": 1}
COUNT = 0
SHARED = [1]
ALIAS = SHARED
ALIAS.append(2)
KINDS = {"a"}


class Box:
    n = 0

    def bump(self, *_):
        self.n += 1

    def get_and_count(self, key):
        self.n += 1

    def __contains__(self, key):
        self.n += 1


def register(name):
    TABLE[name] = 2


register("b")


def wrapping(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments) + 1

    return wrapper


class Switch:
    def __enter__(self):
        STATE["on"] = True

    def __exit__(self, *_):
        STATE["on"] = False


class Once:
    def __reduce__(self):
        return "ONCE"


ONCE = Once()


class Colour(enum.Enum):
    RED = 1
    CRIMSON = 1  # noqa: PIE796
    BLUE = 5
    NEXT = enum.auto()


def a_subscript_changes_its_object():
    class Counting:
        n = 0

        def __getitem__(self, key):
            self.n += key
            return self

    counting = Counting()
    return counting[2][3].n * 10 + counting.n


def a_manager_sets_a_flag():
    box = Box()

    @contextlib.contextmanager
    def flagged():
        box.n = 1
        yield
        box.n = 2

    with flagged():
        inside = box.n
    return inside * 10 + box.n


def a_manager_sets_a_modules_flag():
    with Switch():
        return STATE["on"]


def a_manager_restores_what_the_body_set():
    class Keep:
        def __init__(self, box):
            self.box = box

        def __enter__(self):
            self.old = self.box.n

        def __exit__(self, *_):
            self.box.n = self.old

    box = Box()
    with Keep(box):
        box.n = 7
    return box.n


def a_manager_swallows_an_error():
    class Quiet:
        def __enter__(self):
            return self

        def __exit__(self, *_):
            return True

    with Quiet():
        raise ValueError("no")
    return 1


def an_exit_stack_calls_back():
    items = []
    with contextlib.ExitStack() as stack:
        stack.callback(items.append, 1)
    return len(items)


def a_decorator_wraps():
    @wrapping
    def one():
        return 1

    return one()


def a_decorator_swallows():
    def quiet(function):
        def wrapper():
            with contextlib.suppress(ValueError):
                function()
            return 3

        return wrapper

    @quiet
    def fails():
        raise ValueError("no")

    return fails()


def a_decorator_registers():
    seen = []

    @seen.append
    def _(): ...

    return len(seen)


def a_decorator_replaces_a_class():
    @(lambda cls: Box)
    class Other:
        n = 5

    return Other.n


def a_foreign_decorator_dispatches():
    items = []

    @functools.singledispatch
    def note(value):
        items.append(value)

    note(1)
    return len(items)


def a_cache_runs_once():
    items = []

    @functools.cache
    def note():
        items.append(1)
        return []

    return note() is note(), len(items)


def a_heap_is_pushed():
    items = []
    heapq.heappush(items, 3)
    return len(items)


def a_list_is_sorted_by_others():
    items = [2, 1]
    bisect.insort(items, 0)
    random.Random(1).shuffle(items)
    operator.setitem(items, slice(None), [4])
    return items[0]


def a_callback_changes_a_list():
    items = []
    list(map(lambda each: items.append(each), [1, 2]))  # noqa: C417
    return len(items)


def a_bound_method_is_a_callback():
    items, box = [], Box()
    list(map(items.append, [1]))
    functools.reduce(box.bump, [1, 2])
    return len(items), box.n


def a_key_counts():
    box = Box()
    sorted([1, 2], key=lambda each: box.bump() or each)
    return box.n


def a_callback_sets_a_variable():
    total = 0

    def add(each):
        nonlocal total
        total += each

    collections.deque(map(add, [1, 2]))
    return total


def a_variable_is_two_functions_out():
    total = 0

    def outer():
        def inner():
            nonlocal total
            total = 4

        inner()

    outer()
    return total


def a_global_is_set_further_in():
    global COUNT

    def bump():
        global COUNT
        COUNT = 2

    COUNT = 1
    bump()
    return COUNT


def a_generator_is_lazy():
    def numbers():
        yield 1
        raise ValueError("never reached")

    return next(numbers())


def a_generator_is_never_started():
    items = []

    def numbers():
        items.append(1)
        yield 1

    numbers()
    return len(items)


def a_generator_sees_later_changes():
    box = Box()
    numbers = (box.n for _ in range(2))
    box.n = 3
    return sum(numbers)


def a_generator_sees_the_loops_changes():
    box, seen = Box(), []

    def numbers():
        yield box.n
        yield box.n

    for each in numbers():
        seen.append(each)
        box.n = 9
    return seen


def a_generator_is_used_up():
    numbers = (each for each in (1, 2))
    return len(list(numbers)), len(list(numbers))


def an_iterator_is_used_up():
    pairs = zip([1], [2], strict=True)
    return len(list(pairs)), len(list(pairs)), bool(iter([]))


def any_stops_early():
    box = Box()
    return any(1 / each for each in (1, 0)), any(box.bump() is None for _ in "ab"), box.n


def a_generator_is_sent_values():
    def echo():
        got = yield 1
        yield got

    running = echo()
    next(running)
    return running.send(5)


def an_unpacking_fails():
    try:
        _, _ = (1, 2, 3)
    except ValueError:
        return 1
    return 0


def a_deletion_fails():
    try:
        del {}["a"]
    except KeyError:
        return 1
    return 0


def a_handler_sees_a_branchs_changes():
    n = 0
    try:
        if random.random() < 2:
            n = 1
            raise ValueError("no")
    except ValueError:
        return n
    return 0


def an_exit_is_no_exception():
    try:
        try:
            raise SystemExit
        except Exception:
            return 1
    except SystemExit:
        return 2


def a_group_of_errors_is_caught():
    try:
        raise ValueError("no")
    except* ValueError:
        pass
    return 1


def a_set_changes_in_place():
    a = b = {1, 2, 3}
    a -= {1}
    a &= {2, 5}
    return len(b)


def a_list_changes_in_place():
    a = b = [1]
    a *= 2
    return len(b)


def a_dictionary_loses_its_last_item():
    table = {"a": 1}
    table.popitem()
    return len(table)


def a_view_is_live():
    table = {}
    keys = table.keys()
    table["a"] = 1
    return "a" in keys, keys == {"a"}


def a_list_grows_as_it_is_read():
    items, count = [1], 0
    for each in items:
        count += 1
        if each < 3:
            items.append(each + 1)
    return count


def a_change_takes_several_rounds():
    a = b = c = d = 0
    for _ in itertools.repeat(None, 5):
        a, b, c, d = b, c, d, 1
    return a


def a_loops_test_has_effects():
    items = [0, 1, 1]
    while random.random() < 2 and items.pop():
        pass
    return len(items)


def either_of_two_lists_changes():
    a, b = [], []
    (a if random.random() > 2 else b).append(1)
    return len(a), len(b)


def an_item_under_an_unknown_key_changes():
    table = {"a": [], "b": Box()}
    table[random.choice("a")].append(1)
    table.get(random.choice("b")).n = 2
    return len(table["a"]), table["b"].n


def a_chosen_item_changes():
    box = Box()
    for each in [one for one in [box] if random.random() < 2]:
        each.n = 1
    max([box], key=id).n += 1
    return box.n


def a_default_is_kept():
    def note(items=[]):  # noqa: B006
        items.append(1)
        return len(items)

    return note(), note()


def a_default_is_worked_out_at_once():
    return [each() for each in [lambda i=i: i for i in range(2)]]


def a_class_body_runs_at_once():
    n = 1

    class Holder:
        value = n

    n = 2
    return Holder.value


def a_walrus_binds_outside():
    last = 0
    [last := each for each in (1, 2)]
    return last


def setting_an_attribute_is_hooked():
    class Doubling:
        def __setattr__(self, name, value):
            object.__setattr__(self, name, value * 2)

    made = Doubling()
    made.n = 2
    return made.n


def getting_an_attribute_is_hooked():
    class Always:
        n = 1

        def __getattribute__(self, name):
            return 7

    return Always().n


def a_descriptor_answers():
    class Clamped:
        def __get__(self, instance, owner):
            return 5

        def __set__(self, instance, value): ...

    class Holder:
        n = Clamped()

    @dataclasses.dataclass
    class Record:
        n: int = Clamped()

    made = Holder()
    made.n = 1
    return made.n, Record(2).n


def a_property_is_made_by_hand():
    class Holder:
        n = property(lambda self: 5, lambda self, value: None)

    made = Holder()
    made.n = 1
    return made.n


def a_setter_changes_something_else():
    items = []

    class Holder:
        @property
        def n(self):
            return 5

        @n.setter
        def n(self, value):
            items.append(value)

    Holder().n = 1
    return len(items)


def operators_are_hooked():
    class Sink:
        n = 0

        def __lshift__(self, other):
            self.n = other

        def __eq__(self, other):
            return True

        def __hash__(self):
            return 1

    sink = Sink()
    sink << 3
    return sink.n, Sink() == None, [Sink()] == [Sink()], Sink() in {Sink()}  # noqa: E711


def an_object_is_called():
    class Counter:
        n = 0

        def __call__(self):
            self.n += 1

    counter = Counter()
    counter()
    return counter.n


def records_compare_by_value():
    @dataclasses.dataclass(frozen=True)
    class Key:
        n: int

    return [Key(1)] == [Key(1)], Key(1) in {Key(1): 0}, len({Key(1), Key(1)})


def a_record_has_its_own_start():
    @dataclasses.dataclass(init=False)
    class Own:
        n: int = 0

        def __init__(self):
            self.n = 4

    @dataclasses.dataclass
    class Mixed:
        a: int = dataclasses.field(default=0, kw_only=True)
        b: int = 0

    return Own().n, Mixed(1).b


def a_subclass_is_registered():
    class Base:
        known: typing.ClassVar = ["base"]

        def __init_subclass__(cls):
            Base.known.append(cls.__name__)
            cls.mark = 1

    class Child(Base): ...

    return len(Base.known), hasattr(Child, "mark")


def a_metaclass_answers():
    class Meta(type):
        def __call__(cls):
            return 3

        def __instancecheck__(cls, instance):
            return True

    class Odd(metaclass=Meta): ...

    return Odd() == 3, isinstance(1, Odd)


def a_container_is_subclassed():
    class Items(list): ...

    class Pair(typing.NamedTuple):
        a: int = 1

    return bool(Items()), Pair() == (1,)


def an_abstract_class_goes_by_methods():
    class Long:
        def __len__(self):
            return 1

    class Kind(abc.ABC): ...  # noqa: B024

    Kind.register(Long)
    return isinstance(Long(), collections.abc.Sized), isinstance(Long(), Kind)


def an_enum_has_an_alias():
    return Colour.CRIMSON is Colour.RED, len(Colour), Colour.CRIMSON.name, Colour.NEXT.value


def flags_combine():
    class Mode(enum.Flag):
        NONE = 0
        A = enum.auto()
        B = enum.auto()
        C = enum.auto()

    return Mode.C.value, bool(Mode.NONE), Mode(3) == Mode.A | Mode.B, Mode.A == 1


def a_copy_keeps_a_singleton():
    return copy.copy(ONCE) is ONCE, copy.deepcopy([ONCE])[0] is ONCE


def a_deep_copy_goes_through_tuples():
    pair = ([],)
    copy.deepcopy(pair)[0].append(1)
    return len(pair[0])


def bound_methods_are_equal():
    box = Box()
    return box.bump == box.bump


def a_table_is_filled_on_import():
    return TABLE["b"]


def text_is_made_of_objects():
    return "%s" % Colour.RED, f"{'é'!a}", hasattr(Box(), "__eq__")  # noqa: UP031


def code_is_run_from_text():
    box = Box()
    exec("box.n = 3")
    return box.n


def a_coroutine_changes_a_list():
    items = []

    async def note():
        items.append(1)

    with contextlib.suppress(StopIteration):
        note().send(None)
    return len(items)


def a_pattern_captures_a_part():
    items = [[]]
    match items:
        case [inner]:
            inner.append(1)
    return len(items[0])


def a_question_has_effects():
    one, other = Box(), Box()
    one.get_and_count(random.random())
    return one.n, 1 in other, other.n


def a_table_is_filled_through_an_alias():
    return len(SHARED)


def a_global_is_set_by_its_name():
    globals()["KINDS"] = {"b"}
    return "b" in KINDS


class Release(NamedTuple):
    major: int
    minor: int = 0

    def __lt__(self, other):
        return self.minor < other.minor


def a_named_tuple_is_a_tuple():
    pair = Release(9, 4)
    first, _ = Release(1)
    return first, Release(2)[0], isinstance(pair, tuple), hasattr(pair, "count"), pair == (9, 4)


def a_named_tuple_has_its_own_order():
    return (
        Release(9, 4) < Release(8, 5),
        Release(9, 4) > Release(8, 5),
        Release(1)._asdict()["minor"],
    )


def a_named_tuple_is_no_dataclass():
    return dataclasses.is_dataclass(Release)


class AnyCase(enum.EnumMeta):
    def __getitem__(cls, name):
        return super().__getitem__(name.upper())


class Shade(enum.Enum, metaclass=AnyCase):
    DARK = 1


def an_enum_has_its_own_look_up():
    return Shade["dark"].value, isinstance(Shade.DARK, str)


def one_of_two_lists_is_emptied():
    either = [1] if random.random() < 2 else [2]
    either.clear()
    return bool(either)


def a_list_of_one_branch_stays_empty():
    if random.random() < 2:
        made = []
    else:
        made = []
        made.append(1)
    return bool(made)
