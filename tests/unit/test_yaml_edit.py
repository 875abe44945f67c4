import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_images.catalog.yaml_edit import YamlEditor


def edited(tmp_path, content, *steps):
    path = tmp_path / "a.yaml"
    is_text = isinstance(content, str)
    editor = YamlEditor(path, {path: content.encode() if is_text else content})
    for name, *arguments in steps:
        getattr(editor, name)(*arguments)
    return editor.content.decode() if is_text else editor.content


BASE = ("put", ("base",), "r.example/b:2")
SECOND = ("remove", ("p", 1))


@pytest.mark.parametrize(
    ("before", "step", "after"),
    [
        ("# é\nbase:  a:1  # why\nA: True\n", BASE, "# é\nbase:  r.example/b:2  # why\nA: True\n"),
        ("base: 'a'\n", BASE, "base: 'r.example/b:2'\n"),
        ('{"base": "a", "x": +1}', BASE, '{"base": "r.example/b:2", "x": +1}'),
        ("base: >-\n  a\n\nx: 1\n", BASE, "base: r.example/b:2\n\nx: 1\n"),
        ("x-b: &b a\nbase: *b\n", BASE, "x-b: &b r.example/b:2\nbase: *b\n"),
        ("x-b: &b {base: a}\n<<: *b\n", BASE, "x-b: &b {base: r.example/b:2}\n<<: *b\n"),
        ("a: 1 # x\n\n# end\n", BASE, "a: 1 # x\nbase: r.example/b:2\n\n# end\n"),
        ("a: |\n  text", BASE, "a: |-\n  text\nbase: r.example/b:2\n"),
        ("p: [a, b, c] # x\n", SECOND, "p: [a, c] # x\n"),
        ("p: [a, b  # c\n  , d]\n", SECOND, "p: [a, d]\n"),
        ("base: >- # why\n  a\nx: 1\n", BASE, "base: r.example/b:2 # why\nx: 1\n"),
        ("p: [a, b] # x\n", SECOND, "p: [a] # x\n"),
        ("p: [\n  a,\n  b,\n]\n", SECOND, "p: [\n  a,\n]\n"),
        ("p:\n- a # 1\n- b # 2\n# 3\n- c\n", SECOND, "p:\n- a # 1\n# 3\n- c\n"),
        ("p: !replace # x\n  - a\nq: 1\n", ("remove", ("p", 0)), "p: !replace [] # x\nq: 1\n"),
        ("p:\nq: 1\n", ("put", ("p",), ["a"], "!replace"), "p: !replace [a]\nq: 1\n"),
        (
            "e:\n  # why\n  - f: &f a/b # here\n    t: |\n      # text\nq: *f\n",
            ("remove", ("e",)),
            "# why\n# here\nq: a/b\n",
        ),
    ],
)
def test_only_the_value_changes(tmp_path, before, step, after):
    assert edited(tmp_path, before, step) == after


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_encoding_and_line_ends_stay(tmp_path, encoding):
    text = "# 日本 😀\r\nbase: {}\r\nx: 1\r\n"
    before, after = (text.format(base).encode(encoding) for base in ("a", BASE[2]))
    assert edited(tmp_path, before, BASE) == after


KEYS = st.sampled_from(["a", "b c", "x: y", "#"])
WORDS = st.sampled_from(["a", "b c", "x: y", "#", "é\n z\n", "[", "- ", "r/b:1", "*"])
VALUES = st.recursive(
    WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.dictionaries(KEYS, VALUES, min_size=2), VALUES, st.data())
def test_any_edit_in_any_layout_reads_back(tmp_path_factory, document, value, data):
    expected = json.loads(json.dumps(document))
    style = data.draw(st.sampled_from([True, False, None, "json"]))
    options = {"default_flow_style": style, "indent": data.draw(st.sampled_from([2, 4]))}
    text = (
        json.dumps(document, indent=1) if style == "json" else yaml.safe_dump(expected, **options)
    )
    parent, path = expected, ()
    while True:
        keys = list(parent) if isinstance(parent, dict) else list(range(len(parent)))
        new = "new" if isinstance(parent, dict) else len(parent)
        key = data.draw(st.sampled_from([*keys, new]))
        if key == new or isinstance(parent[key], str) or data.draw(st.booleans()):
            break
        parent, path = parent[key], (*path, key)
    if key != new and data.draw(st.booleans()):
        step = ("remove", (*path, key))
        del parent[key]
    else:
        step = ("put", (*path, key), value)
        if key == new and isinstance(parent, list):
            parent.append(None)
        parent[key] = value
    assert yaml.safe_load(edited(tmp_path_factory.getbasetemp(), text, step)) == expected
