"""Leaving out functions' bodies changes nothing in a module's outline."""

import ast

import pytest

from ci import wheels
from vllm_images.check.python import outline
from vllm_images.check.python.skeleton import parse_skeleton

AWKWARD = {
    "a function inside a string": (
        'class A:\n    s = """\ndef f():\n    pass\n    """\n    x: int = 1\n    t = """\n"""\n'
    ),
    "a string that leaves the body": '\ndef f():\n    return """\nx = 1\n"""\ny = {"k": 1}\n',
    "a bracket that leaves the body": "\ndef f():\n    return [\n1]\ny = 2\n",
    "a comment at the margin": "\ndef f():\n    a = 1\n# note\n    b = 2\n    # end\nc = 3\n",
    "a string that ends in a comment": '\ndef f():\n    """Doc.\n\n    # heading"""\nc = 3\n',
    "a body on the head's line": "\ndef f(): return 1\nif x:\n    y = 2\n",
    "a colon in a comment": "\ndef f(): return 1  # see:\nclass A:\n    x: int\n",
    "a colon inside the head": "\ndef f(a=lambda:\n      1):\n    pass\nb = 1\n",
    "Windows line ends": "\r\ndef f():\r\n    a = 1\r\n\r\n    b = 2\r\nc = 3\r\n",
    "tabs": "class A:\n\tdef f(self):\n\t\tpass\n\tx: int\n",
    "a parser": '\ndef add(\n    parser,\n):\n    parser.add_argument("--flag")\n',
    "no last line end": "\ndef f():\n    a = 1\n    b = 2",
}


@pytest.fixture
def compare(monkeypatch):
    def outlines(source):
        with monkeypatch.context() as patched:
            patched.setattr(outline, "parse_skeleton", lambda text, _: ast.parse(text))
            whole = outline.make_outline(source)
        assert whole and outline.make_outline(source) == whole

    return outlines


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_layouts(compare, case):
    compare(AWKWARD[case].encode())


def test_a_sample_of_a_real_release(compare):
    package = wheels.source("vllm", "0.30.0") / "vllm"
    files = [*package.glob("config/*.py"), *sorted(package.rglob("*.py"))[::25]]
    assert len(files) > 100
    for path in files:
        compare(path.read_bytes())


def test_bodies_are_left_out_unless_asked_for():
    source = b"\ndef a(x):\n    one()\n\nclass B:\n    def b(wanted):\n        two()\n"
    parsed = ast.unparse(parse_skeleton(source, lambda head: b"wanted" in head))
    assert "one()" not in parsed and "two()" in parsed
