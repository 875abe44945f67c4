import hashlib
import re

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tests.support.trees import MemoryTree, diff, edits
from vllm_images.runtime.locating.survey import Site
from vllm_images.runtime.patching.conditions import holds
from vllm_images.runtime.patching.judge import judge, judge_stack
from vllm_images.runtime.patching.record import make_record, report
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.patching.tree import Overlay
from vllm_images.runtime.patching.versions import satisfies

GAP = "".join(f"line{n} = 0\n" for n in range(10))
OLD = f"one = 1\n{GAP}two = 2\n"
NEW = f"one = 10\n{GAP}two = 20\n"
FILES = {"vllm/a.py": OLD, "vllm/b.py": "b = 1\n"}


def whole(path, content):
    replaces = hashlib.sha256(FILES[path].encode()).hexdigest()
    return {"file": path, "content": content, "replaces": replaces}


KINDS = {
    "edits": edits(("one = 1\n", "one = 10\n"), ("two = 2\n", "two = 20\n")),
    "diff": diff(file_diff("vllm/a.py", OLD.encode(), NEW.encode())),
    "files": {"name": "p", "files": [whole("vllm/a.py", NEW), whole("vllm/b.py", "b = 2\n")]},
    "plugin": {"name": "p", "plugin": "def register():\n    pass\n"},
}
PLUGIN = "vllm_images_plugin_p/plugin.py"
STALE = {kind: {"vllm/a.py": OLD.replace("two = 2", "two = 3")} for kind in KINDS}
STALE["plugin"] = {PLUGIN: "something else\n"}
HALF = {kind: {"vllm/a.py": OLD.replace("one = 1", "one = 10")} for kind in KINDS}
HALF |= {"files": {"vllm/b.py": "b = 2\n"}, "plugin": {PLUGIN: KINDS["plugin"]["plugin"]}}


@pytest.mark.parametrize("kind", KINDS)
def test_every_patch_is_reported_when_one_drifts(kind):
    tree = MemoryTree(FILES | STALE[kind] | {"vllm/c.py": "c = 1\n"})
    verdicts, patched = judge_stack(
        [KINDS[kind], edits(("1", "2"), name="q", file="vllm/c.py")], tree
    )
    assert [each.state for each in verdicts] == ["drifted", "needed"]
    assert list(patched.changes) == ["vllm/c.py"]


@pytest.mark.parametrize("kind", ["edits", "diff"])
def test_drift_shows_the_nearest_source(kind):
    detail = judge(KINDS[kind], MemoryTree(STALE[kind])).detail
    assert "-two = 2\n+two = 3" in detail
    assert "+++ vllm/a.py:" in detail


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", [STALE, HALF], ids=["one stale", "one there"])
def test_part_of_a_patch_is_drift(kind, change):
    verdict = judge(KINDS[kind], MemoryTree(FILES | change[kind]))
    assert (verdict.state, verdict.changes) == ("drifted", {})


@pytest.mark.parametrize("kind", ["edits", "diff", "files"])
@pytest.mark.parametrize("text", ["other = 0\n", "# moved\n" + OLD + OLD, None])
def test_an_anchor_found_never_or_twice_fails(kind, text):
    assert judge(KINDS[kind], MemoryTree(FILES | {"vllm/a.py": text})).state == "drifted"


def test_overlapping_anchors_count_twice():
    assert "2 times" in judge(edits(("aa", "b")), MemoryTree({"vllm/a.py": "aaa"})).detail


@pytest.mark.parametrize(
    "patch",
    [
        *KINDS.values(),
        edits(("two = 2\n", "two = 2\nthree = 3\n")),
        edits(("8 = 0\nline9 = 0\ntwo = 2", "8 = 0\ntwo = 2")),
    ],
)
def test_a_patch_applies_once(patch):
    first = judge(patch, MemoryTree(FILES))
    second = judge(patch, Overlay(MemoryTree(FILES), first.changes))
    assert (first.state, second.state, second.changes) == ("needed", "present", {})


def test_a_fix_in_other_words_is_present_and_can_be_retired():
    fixed_when = [{"file": "vllm/a.py", "contains": "one = 5 * 2"}]
    patch = edits(
        ("one = 1\n", "one = 10\n"), fixed_when=fixed_when, upstream="https://x.example/1"
    )
    verdict = judge(patch, MemoryTree({"vllm/a.py": "one = 5 * 2\n"}))
    assert verdict.state == "present"
    assert "from the recipe (https://x.example/1)" in report([patch], [verdict])


def test_fixed_when_comes_before_requires_and_requires_before_the_change():
    absent, there = {"file": "vllm/none.py"}, {"file": "vllm/b.py"}
    tree = MemoryTree(FILES)
    assert (
        judge(KINDS["edits"] | {"requires": [absent], "fixed_when": [there]}, tree).state
        == "present"
    )
    blocked = judge(KINDS["edits"] | {"requires": [absent], "fixed_when": [there, absent]}, tree)
    assert (blocked.state, blocked.detail) == ("blocked", "requires: vllm/none.py exists")


@pytest.mark.parametrize("key", ["requires", "fixed_when"])
def test_a_patch_of_conditions_alone_is_an_assertion(key):
    assert judge({"name": "p", key: [{"file": "vllm/b.py"}]}, MemoryTree(FILES)).state == "present"
    assert judge({"name": "p", key: [{"file": "vllm/z.py"}]}, MemoryTree(FILES)).state == "blocked"


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (edits(("one = 1", "one = (")), "does not compile: vllm/a.py"),
        (edits(("one = 1", "line1 = 0")), "exactly once"),
        ({"name": "p", "plugin": "def registre(): pass\n"}, "no register()"),
        ({"name": "p", "plugin": "def register(:\n"}, "does not compile"),
    ],
)
def test_a_bad_result_is_an_error(patch, cause):
    verdict = judge(patch, MemoryTree(FILES))
    assert (verdict.state, verdict.changes) == ("error", {})
    assert cause in verdict.detail


@pytest.mark.parametrize("more", [{}, {"fixed_when": [{"file": "vllm/b.py"}]}])
def test_a_kind_that_this_release_does_not_know_is_an_error(more):
    verdict = judge({"name": "p", "rewrite": [], **more}, MemoryTree(FILES))
    assert verdict.state == "error" and "rewrite" in verdict.detail


def test_a_missing_package_blocks_an_image_and_is_unchecked_in_a_wheel():
    patch = edits(("a", "b"), file="other/a.py")
    assert judge(patch, MemoryTree(FILES)).state == "blocked"
    assert judge(patch, MemoryTree(FILES, complete=False)).state == "unchecked"


def test_a_stack_whose_later_patch_rewrites_an_earlier_is_known_by_its_record():
    stack = [edits(("one = 1", "one = 'a'"), name="a"), edits(("one = 'a'", "one = 'b'"), name="b")]
    verdicts, patched = judge_stack(stack, MemoryTree(FILES))
    assert [each.state for each in verdicts] == ["needed", "needed"]
    record = make_record(stack, verdicts, Site("", None, "", {}, {}, [], []), None, {})
    again, _ = judge_stack(stack, patched, record)
    assert [(each.state, each.retire) for each in again] == [("present", False)] * 2
    tampered, _ = judge_stack(stack, Overlay(patched, {"vllm/a.py": b"one = 'c'\n"}), record)
    assert [each.state for each in tampered] == ["drifted"] * 2


def test_a_patch_that_was_there_already_stays_present_once_a_later_one_rewrites_it():
    stack = [edits(("one = 0", "one = 1"), name="a"), edits(("one = 1", "one = 2"), name="b")]
    verdicts, patched = judge_stack(stack, MemoryTree(FILES))
    record = make_record(stack, verdicts, Site("", None, "", {}, {}, [], []), None, {})
    again, _ = judge_stack(stack, patched, record)
    assert [(each.state, each.retire) for each in again] == [("present", True), ("present", False)]


def test_what_follows_an_unrun_script_is_not_failed():
    verdicts, _ = judge_stack(
        [{"name": "s", "script": {}}, edits(("absent", "x"))], MemoryTree(FILES)
    )
    assert [each.state for each in verdicts] == ["unchecked", "unchecked"]


@pytest.mark.parametrize("kind", ["edits", "diff"])
def test_a_crlf_file_keeps_its_line_ends(kind):
    verdict = judge(KINDS[kind], MemoryTree({"vllm/a.py": OLD.replace("\n", "\r\n")}))
    assert verdict.changes == {"vllm/a.py": NEW.replace("\n", "\r\n").encode()}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ({"class": "C", "inherits": "Mixin"}, True),
        ({"class": "A", "inherits": "B"}, False),
        ({"class": "D", "inherits": "Mixin"}, False),  # named only in a comment
        ({"lacks": "class Z"}, True),
        ({"lacks": "x", "file": "vllm/moved.py"}, False),
        ({"file": "other/a.py"}, None),
        ({"any_of": [{"file": "other/a.py"}, {"file": "vllm/a.py"}]}, True),
        ({"any_of": [{"file": "other/a.py"}, {"file": "vllm/z.py"}]}, None),
        ({"package": "vllm", "version": ">=0.10,<0.31"}, True),
        ({"package": "vllm", "version": "0.3"}, False),
    ],
)
def test_conditions(condition, expected):
    source = (
        "class A(x.Mixin[T]): pass\nclass B(A): pass\nclass C(B): pass\nclass D: pass # Mixin\n"
    )
    tree = MemoryTree({"vllm/a.py": source}, {"vllm": "0.30.0+rocm7"}, complete=False)
    assert holds({"file": "vllm/a.py"} | condition, tree) is expected


def test_a_deletion_whose_lines_upstream_reworded_is_not_present():
    patch = edits(("a = 1\nb = 2\n", "b = 2\n"))
    assert judge(patch, MemoryTree({"vllm/a.py": "a = 1\nb = 2\n"})).state == "needed"
    verdict = judge(patch, MemoryTree({"vllm/a.py": "a = one\nb = 2\n"}))
    assert verdict.state == "drifted" and not re.search("retire|landed", verdict.detail)
    held_in_place = edits(("x = 0\na = 1\nb = 2\n", "x = 0\nb = 2\n"))
    assert judge(held_in_place, MemoryTree({"vllm/a.py": "x = 0\nb = 2\n"})).state == "present"


@pytest.mark.parametrize(
    ("find", "replace", "text", "state"),
    [
        ("wait = 5", "wait = 60", "wait = 60  # s\n", "present"),
        ("wait = 5", "wait = 60", "wait = 600\n", "drifted"),
        ("wait = 5", "wait = 60", "wait = 60 // 12\n", "drifted"),
        ("wait = 5", "wait = 60", "# wait = 60\nwait = five\n", "drifted"),
        ("slow(x)", "fast(x)", "not_fast(x)\n", "drifted"),
        ("not ready(x):", "ready(x):", "if never or ready(x): pass\n", "drifted"),
        ("y = f(x) + g(x)", "y = f(x)", "y = f(x) + h(x)\n", "drifted"),
        ("y = f(x) + g(x)", "y = f(x)", "y = f(x)\n", "present"),
        ("wait = 5", "wait = 60", "class A:\n  wait = 9\nclass B:\n  wait = 60\n", "drifted"),
        ("n = 30", "n = 60", "class A:\n  n = 45\nclass B:\n  n = 60\n", "drifted"),
        ("y = run(x)", "y = run(x, 1)", "y = run(a, b)\ny = run(x, 1)\n", "drifted"),
        ("raise Error('fp8')", "return None", "def f():\n  return None\n", "drifted"),
        ("]\n", "  'b',\n]\n", "A = [\n]  # own\nB = [\n  'b',\n]\n", "drifted"),
        ("a = 1\nb = 1", "b = 2", "a = one\nb = 2\n", "drifted"),
    ],
)
def test_a_replacement_inside_something_else_proves_nothing(find, replace, text, state):
    assert judge(edits((find, replace)), MemoryTree({"vllm/a.py": text})).state == state


def twins(own, sibling):
    body = "    def run(self):\n        first = 1\n        second = 2\n        third = 3\n{}"
    body += "        fourth = 4\n        fifth = 5\n        sixth = 6\n"
    return f"class Own:\n{body.format(own)}\n\nclass Sibling:\n{body.format(sibling)}"


@pytest.mark.parametrize("sections", [True, False])
@pytest.mark.parametrize("unfixed", ["", "        bug()\n"])
def test_the_fixed_form_in_a_sibling_class_is_not_the_fix(sections, unfixed):
    fix = "        fix()\n"
    old, new = twins(unfixed, fix), twins(fix, fix)
    patch = diff(file_diff("vllm/a.py", old.encode(), new.encode(), sections))
    verdict = judge(patch, MemoryTree({"vllm/a.py": old.replace("third = 3", "third = 30", 1)}))
    assert verdict.state == "drifted" and not re.search("retire|landed", verdict.detail)


def test_the_old_form_in_a_sibling_class_is_not_patched_in_its_stead():
    old, new = twins("        bug()\n", "        bug()\n"), twins("", "        bug()\n")
    patch = diff(file_diff("vllm/a.py", old.encode(), new.encode(), sections=True))
    moved_on = old.replace("third = 3", "third = 30", 1)
    assert "class Own" in judge(patch, MemoryTree({"vllm/a.py": moved_on})).detail
    renamed = "# moved\n" + old.replace("Own", "Renamed").partition("class Sibling")[0]
    assert judge(patch, MemoryTree({"vllm/a.py": renamed})).state == "needed"


@pytest.mark.parametrize("kind", ["edits", "diff"])
def test_the_hint_that_a_fix_has_landed_weighs_the_whole_patch(kind):
    patch = KINDS[kind]
    if kind == "edits":
        patch = edits(
            ("one = 1\nline0", "one = 10\nline0"), ("9 = 0\ntwo = 2\n", "9 = 0\ntwo = 20\n")
        )
    one = OLD.replace("one = 1\n", "one = 10\nother = 0\n")
    both = one.replace("two = 2\n", "more = 0\ntwo = 20\n")
    for text, hinted in ((one, False), (one.replace("two = 2", "two = 3"), False), (both, True)):
        verdict = judge(patch, MemoryTree({"vllm/a.py": text}))
        assert (verdict.state, "may have the fix" in verdict.detail) == ("drifted", hinted)


def test_a_known_failure_outranks_what_a_source_cannot_tell():
    stale, other = edits(("absent", "x"))["edits"], edits(("a", "b"), file="other/a.py")["edits"]
    wheel = MemoryTree(FILES, complete=False)
    assert judge({"name": "p", "edits": other + stale}, wheel).state == "drifted"
    assert (
        judge({"name": "p", "edits": stale, "requires": [{"package": "other"}]}, wheel).state
        == "drifted"
    )
    assert (
        judge({"name": "p", "edits": other + KINDS["edits"]["edits"]}, wheel).state == "unchecked"
    )
    # The base may have the fix, so this is no known failure.
    assert (
        judge({"name": "p", "edits": stale, "fixed_when": [{"package": "other"}]}, wheel).state
        == "unchecked"
    )


def test_a_path_that_lacks_its_package_is_an_error():
    wheel = MemoryTree({"vllm/parser/a.py": "a"}, complete=False)
    verdict = judge(edits(("a", "b"), file="parser/a.py"), wheel)
    assert verdict.state == "error" and "vllm/parser/a.py" in verdict.detail


def optional(*texts):
    return st.sampled_from(["", "", *texts])


releases = st.lists(st.integers(0, 1), min_size=2, max_size=3).map(lambda p: ".".join(map(str, p)))
versions = st.tuples(
    optional("", "", "v", "1!"),
    releases,
    optional("rc1", "a0", "-RC.2", "beta"),
    optional(".post1", "-0"),
    optional(".dev0", ".dev3"),
    optional("+rocm7", "+ROCM7", "+cu.01"),
).map("".join)


@pytest.mark.slow
@settings(max_examples=3000)
@given(
    versions,
    st.sampled_from(["==", "!=", ">=", "<=", "~=", "<", ">", "==="]),
    st.one_of(versions, releases.map("{}.*".format)),
)
def test_version_ranges_agree_with_packaging(version, sign, wanted):
    try:
        expected = SpecifierSet(sign + wanted).contains(version, prereleases=True)
    except InvalidSpecifier:
        reject()
    assert satisfies(version, sign + wanted) == expected
