"""The evaluation against Python itself: whatever it is sure of must hold for every input."""

import itertools
import random
import textwrap

import pytest

from vllm_images.check.evaluation.machine import Machine
from vllm_images.check.evaluation.modules import Text
from vllm_images.check.evaluation.values import MISSING, UNKNOWN, GaveUp, Raised, is_known
from vllm_images.check.python.outline import make_outline


class OneModule:
    def __init__(self, source):
        self.source = source.encode()

    def text(self, module):
        statements = make_outline(self.source)["statements"]
        return ("vllm/m.py", Text(self.source, statements)) if module == "vllm.m" else None

    def given(self, module, name):
        return MISSING


def evaluated(source, *arguments):
    """Return what `main` returns, or the error that it is sure to raise."""
    machine = Machine(OneModule(textwrap.dedent(source)))
    try:
        return machine.call(machine.find("vllm.m", "main"), list(arguments))
    except Raised as refusal:
        return refusal


class Programs:
    """These mix known and unknown values through branches, loops, handlers, calls and aliases."""

    PLACES = ("a", "b", "box.n", "other.n", "table['k']")

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def number(self):
        plain = ("0", "1", "2", "x", "y", *self.PLACES, "len(items)", "table.get('j', 2)")
        one, two = self.pick(plain), self.pick(plain)
        forms = (one, one, one, f"{one} + {two}", f"({one} or {two})", f"({one} if x else {two})")
        return self.pick((*forms, f"helper(box, {one})", f"sum(i for i in items if i > {one})"))

    def test(self):
        one, two = self.number(), self.number()
        forms = (f"{one} > {two}", f"{one} == 1", f"{one} in items", "'j' in table", "items")
        return self.pick((*forms, f"x and {one} == 0", f"not (y or {two})", "hasattr(box, 'm')"))

    def block(self, depth, in_loop=False):
        count = self.pick((1, 2, 3))
        lines = [line for _ in range(count) for line in self.statement(depth, in_loop)]
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        kind = self.pick(range(17 if depth else 11))
        if kind < 11:
            assignment = f"{self.pick(self.PLACES)} = {self.number()}"
            others = (
                f"items.append({self.number()})",
                f"table['j'] = {self.number()}",
                self.pick(("box.m = 1", "table.pop('j', None)", "other = box", "other = Box()")),
                f"if {self.test()}: raise ValueError('no')",
                f"if {self.test()}: return {self.number()}",
                f"if {self.test()}: {self.pick(('break', 'continue')) if in_loop else 'a += 1'}",
                self.pick(("raise KeyError('no')", "b += 1", "b += 1")),
            )
            return [others[kind] if kind < len(others) else assignment]
        inner = [self.block(depth - 1, in_loop) for _ in range(2)]
        if kind < 14:
            return [f"if {self.test()}:", *inner[0], "else:", *inner[1]]
        if kind == 14:
            second = self.pick(("except ValueError:", "except (KeyError, ValueError):", "finally:"))
            cleanup = [f"    {self.pick(self.PLACES)} = {self.number()}"]
            return ["try:", *inner[0], second, *(cleanup if second == "finally:" else inner[1])]
        over = self.pick(("(0, 1)", "range(x * 4)", "list(items)[:3]"))
        return [f"for i in {over}:", *self.block(depth - 1, True)]

    def source(self):
        start = "a, b, box, other, items, table = 0, 1, Box(), Box(), [], {'k': 0}"
        return "\n".join(
            [
                "class Box:\n    n = 0",
                "def helper(box, n):\n    if n > 1:\n        return 1\n    box.n = n\n    return 0",
                f"def main(x, y):\n    {start}",
                *self.block(2),
                *self.block(2),
                f"    return {self.number()}",
            ]
        )


def really(source, *arguments):
    names = {}
    exec(source, names)
    try:
        return names["main"](*arguments)
    except (KeyError, ValueError):
        return Raised


def test_it_is_exact_on_known_inputs_and_never_wrong_on_unknown_ones():
    sure = 0
    for source in (Programs(seed).source() for seed in range(600)):
        real = {each: really(source, *each) for each in itertools.product((0, 1, 2), repeat=2)}
        exact = evaluated(source, 1, 0)
        assert (Raised if isinstance(exact, Raised) else exact) == real[1, 0], source
        found = evaluated(source, UNKNOWN, UNKNOWN)
        if isinstance(found, Raised):
            assert set(real.values()) == {Raised}, source
        elif is_known(found):
            assert set(real.values()) <= {found, Raised}, source
        sure += is_known(found)
    assert sure > 150


CONFIG = """
    import enum
    from typing import Literal
    from pydantic import ConfigDict, Field, field_validator, model_validator
    from pydantic.dataclasses import dataclass

    class Level(enum.IntEnum):
        LOW = 0
        HIGH = 3

    @dataclass(config=ConfigDict(extra="forbid"))
    class Inner:
        size: int = Field(default=1, ge=1)

    @dataclass(config=ConfigDict(extra="forbid"))
    class Config:
        share: float = Field(default=0.9, gt=0, le=1)
        kind: Literal["a", "b"] | None = None
        on: bool = False
        name: str = ""
        level: Level = Level.LOW
        sizes: list[int] | None = None
        limits: dict[str, int | Inner] = Field(default_factory=dict)
        inner: Inner | None = None

        @field_validator("kind", mode="before")
        @classmethod
        def _lower(cls, value):
            return value.lower() if isinstance(value, str) else value

        @model_validator(mode="after")
        def _both(self):
            if self.on and self.level == Level.HIGH:
                raise ValueError("not both")
            return self

    def main(keys):
        Config(**keys)
        return 0
"""


def test_it_refuses_what_pydantic_refuses():
    values = [None, True, 0, 1, 3, 0.5, 85, "A", "3", "yes", "", [1], ["x"], {}, {"size": 0}]
    names = ["share", "kind", "on", "name", "level", "sizes", "limits", "inner", "other"]
    cases = [{name: value} for name in names for value in values] + [{"on": 1, "level": 3}]
    for keys in cases:
        is_refused = really(textwrap.dedent(CONFIG), keys) is Raised
        assert isinstance(evaluated(CONFIG, keys), Raised) == is_refused, keys


def test_nothing_from_the_source_runs(tmp_path):
    source = f"""
        import os, pathlib
        open({str(tmp_path / "a")!r}, "w")
        def main():
            pathlib.Path({str(tmp_path / "b")!r}).touch()
            os.system("touch {tmp_path}/c")
            exec("open({str(tmp_path / "d")!r}, 'w')")
            return "".__class__.__base__.__subclasses__(), "{{0.__class__}}".format(1)
    """
    assert evaluated(source) == (UNKNOWN, UNKNOWN)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("value", ["'a' * 10**12", "9**9**9", "'%99999999d' % 1", "range(10**12)"])
def test_a_huge_value_is_unknown(value):
    assert evaluated(f"def main(): return {value}") is UNKNOWN


def test_an_endless_source_is_given_up():
    assert evaluated("def main():\n    while True: pass\n    return main()") is UNKNOWN
    with pytest.raises(GaveUp):
        evaluated("def main():\n    for _ in range(99999):\n        list(range(99999))")
