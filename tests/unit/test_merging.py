"""A patch is carried onto another base where that is safe, and is a conflict everywhere else."""

import subprocess
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_images import git
from vllm_images.errors import Failure
from vllm_images.patchwork.merging.carry import carry
from vllm_images.sources.wheel import Wheel

A, B, C = "vllm/a.py", "vllm/b.py", "vllm/c.py"
LABELS = ("new", "old", "my-fix")

SCALE = """\
def scale(rows, factor):
    total = sum(rows)
    count = len(rows)
    mean = total / count
    shifted = [row - mean for row in rows]
    return [row * factor for row in shifted]
"""
OTHER = "def other():\n    return 1\n"
GUARD = ("total / count", "total / max(count, 1)")


def encoded(files):
    files = files if isinstance(files, dict) else {A: files}
    return {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}


def tree(files):
    files = {"vllm/__init__.py": b"", **encoded(files)}
    return Wheel(files, files.__getitem__)


def carried(old, upstream, patched):
    return carry(tree(old), encoded(patched), tree(upstream), LABELS)


def result(old, upstream, patched):
    """Return the files of a merge that must be clean."""
    done = carried(old, upstream, patched)
    assert done.conflicts == []
    return {path: content and content.decode() for path, content in done.changes.items()}


def reasons(old, upstream, patched):
    return " ".join(each.reason for each in carried(old, upstream, patched).conflicts)


def function(*lines):
    return "def f(a, b, self, g, h):\n" + "".join(f"    {line}\n" for line in lines)


def bodies(*versions):
    """Return functions, each from its lines with | between them."""
    return [function(*each.split("|")) for each in versions]


def in_class(head, *methods):
    return f"class {head}:\n" + "\n".join(textwrap.indent(each, "    ") for each in methods)


# Git's part


LINES = st.sampled_from(["a\n", "b\n", "c\n", "d\n", "\n", "=======\n", "e\r\n"])


@st.composite
def three_texts(draw):
    old = draw(st.lists(LINES, min_size=1, max_size=12))

    def edited():
        lines = list(old)
        for at, length, new in draw(st.lists(EDIT, min_size=1, max_size=2)):
            lines[at : at + length] = new
        return "".join(lines) + draw(st.sampled_from(["", "", "end"]))

    return "".join(old), edited(), edited()


EDIT = st.tuples(st.integers(0, 12), st.integers(0, 2), st.lists(LINES, max_size=2))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(three_texts())
def test_what_git_carries_is_carried_with_the_same_bytes(tmp_path_factory, texts):
    folder, path = tmp_path_factory.mktemp("git"), "vllm/notes.txt"
    for name, text in zip("oup", texts, strict=True):
        (folder / name).write_bytes(text.encode())
    by_git = subprocess.run(["git", "merge-file", "-p", *"uop"], cwd=folder, capture_output=True)
    done = carried(*({path: each} for each in texts))
    content = done.changes.get(path, texts[1].encode())
    if by_git.returncode == 0:
        assert (content, done.conflicts) == (by_git.stdout, [])
    else:
        assert done.conflicts or "\r" in "".join(texts)
        lines = content.split(b"\n")
        assert all(lines[each.line - 1].rstrip() == b"<<<<<<< new" for each in done.conflicts)


def test_a_conflict_has_gits_markers_and_the_rest_is_merged():
    old, upstream, patched = "x = 1\n\ny = 1\n", "x = 1\n\ny = 2\n", "x = 5\n\ny = 3\n"
    done = carried({A: old, B: old}, {A: upstream, B: old}, {A: patched, B: patched})
    marked = "x = 5\n\n<<<<<<< new\ny = 2\n||||||| old\ny = 1\n=======\ny = 3\n>>>>>>> my-fix\n"
    assert done.changes == encoded({A: marked, B: patched})
    assert [each[:2] for each in done.conflicts] == [(A, 3)]


def test_the_users_git_set_up_is_not_read(tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[merge]\nconflictStyle = nonsense\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'merge.conflictstyle'='nonsense'")
    assert git.run("config", "--list", cwd=tmp_path).stdout == b""


def test_a_missing_git_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Failure, match="needs git on PATH"):
        carried("x = 1\n", "x = 20\n", "x = 30\n")


# Past git


@pytest.mark.parametrize(
    "versions",
    [
        ("x = 1|y = 2", "x = 5|y = 2", "x = 1|y = 6", "x = 5|y = 6"),
        ("x = g(a)|y = 2", "x = g(a, 1)|y = 2", "x = g(a)|z = b|y = 2", "x = g(a, 1)|z = b|y = 2"),
        ("x = 1|y = 2|z = 3", "x = 5|y = 2|z = 3", "x = 1|z = 3", "x = 5|z = 3"),
        ("# why|x = 1", "# because|x = 1", "# why|x = 2", "# because|x = 2"),
        ("x = g(a,|  b)", "x = g(a, b)", "x = g(a,|  1)", "x = g(a,|  1)"),
        (
            "g(|  p=1,|)",
            "g(|  p=1,|  q=2,|)",
            "g(|  p=1,|  r=3,|)",
            "g(|  p=1,|  q=2,|  r=3,|)",
        ),
        (
            "x = {|  'p': 1,|  'q': 2,|}",
            "x = {|  'p': 5,|  'q': 2,|}",
            "x = {|  'p': 1,|  'q': 6,|}",
            "x = {|  'p': 5,|  'q': 6,|}",
        ),
    ],
    ids=["edits", "insertion", "deletion", "comment", "layout", "keywords", "entries"],
)
def test_independent_changes_on_neighbouring_lines_are_merged_and_noted(versions):
    *three, merged = bodies(*versions)
    assert result(*three) == {A: merged}
    assert carried(*three).notes


@pytest.mark.parametrize(
    "versions",
    [
        ("x = 1", "x = 1|g()", "x = 1|h()"),
        ("x = 1|y = x", "x = 5|y = x", "x = 1|y = x + 1"),
        ("x = g(a)", "x = g(a, b)", "x = g(a)|assert x"),
        ("g(a)|x = 1", "g(a, 2)|x = 1", "g(a)|x = a"),
        ("self.up()|x = 1", "self.up(1)|x = 1", "self.up()|x = self.size"),
        ("x = 1|y = 2", "y = 2", "x = 1|g()|y = 2"),
        ("x = 1|y = 2", "if a:|    x = 1|y = 2", "x = 1|g()|y = 2"),
        ("if a:|    x = 1", "if not a:|    x = 1", "if a:|    x = 2"),
        ("if a:|    x = 1", "if a:|    x = 1|    y = 2", "if a:|    x = 1|else:|    x = 2"),
        ("x = 1", "if a:|    return|x = 1", "x = 2"),
        ("g(|  a,|)", "g(|  a,|  1,|)", "g(|  a,|  2,|)"),
        ("g(|  p=1,|)", "g(|  p=1,|  q=2,|)", "g(|  p=1,|  q=3,|)"),
        ("g(|  p=1,|)", "g(|  q=1,|)", "g(|  r=1,|)"),
        ("g(|  p=1,|)", "h(|  p=1,|)", "g(|  r=2,|  p=1,|)"),
        ("x = g(1, 2)", "x = g(5, 2)", "x = g(1, 6)"),
        ("if a:|    h()", "if a:|    h()|else:|    g()", "if a:|    h()|    g()"),
        ("x = {|  1: 1,|}", "x = {|  1: 1,|  'm.': 2,|}", "x = {|  1: 1,|  'm.v.': 3,|}"),
    ],
    ids=[
        "two insertions",
        "one reads the other",
        "a use of a rewritten statement",
        "an argument changed in place",
        "a method and an attribute",
        "an insertion at a deletion",
        "an insertion at a new block",
        "another condition",
        "a new branch",
        "a new way out",
        "positional arguments",
        "one keyword twice",
        "one keyword renamed twice",
        "another callee",
        "one line",
        "one statement in two branches",
        "a prefix of another key",
    ],
)
def test_changes_that_may_depend_on_each_other_conflict(versions):
    old, one, other = bodies(*versions)
    for upstream, patched in ((one, other), (other, one)):
        done = carried(old, upstream, patched)
        assert done.conflicts and b"<<<<<<< new\n" in done.changes[A]


def test_an_import_list_is_merged_as_a_set():
    old, upstream, patched = (f"from m import {each}\n" for each in ("b, d", "a, b", "b, c, d"))
    assert result(old, upstream, patched) == {A: "from m import a, b, c\n"}
    assert result(old, "", patched) == {A: "from m import c\n"}
    assert result("import a\n", "import a\nimport c\n", "import a\nimport b\n") == {
        A: "import a\nimport b\nimport c\n"
    }


def test_both_sides_may_add_a_definition_at_one_place():
    merged = result("x = 1\n", f"x = 1\n\n\n{OTHER}", f"x = 1\n\n\n{SCALE}")
    assert merged == {A: f"x = 1\n\n\n{OTHER}\n\n{SCALE}"}


def test_other_line_ends_upstream_are_kept():
    merged = result(SCALE, SCALE.replace("\n", "\r\n"), SCALE.replace(*GUARD))
    assert merged == {A: SCALE.replace(*GUARD).replace("\n", "\r\n")}


def test_a_last_line_with_no_end_is_merged():
    assert result("x = 1\ny = 2", "x = 5\ny = 2", "x = 1\ny = 6") == {A: "x = 5\ny = 6"}


# Fixed


@pytest.mark.parametrize(
    "versions",
    [
        ("x = 1|y = 2", "x = 5|y = 2", "x = 5|y = 2"),
        ("x = 1|y = x", "x = 5|y = x + 1", "x = 5|y = x"),
        ("x = 1", "x = 1|g()|h()", "x = 1|g()"),
        ("x = 1", "# theirs|x = g(|    a,|)", "# ours|x = g(a)"),
        ("if a:|    x = 1", "if a and b:|    x = 2", "if a and b:|    x = 1"),
        ("g(|  p=1,|)", "g(|  r=3,|  p=1,|  q=2,|)", "g(|  p=1,|  r=3,|)"),
        ("x = g(a)", "x = g(a, q=2, p=1)", "x = g(a, p=1)"),
    ],
    ids=[
        "as it is",
        "edited below",
        "among more",
        "laid out",
        "a condition",
        "elsewhere",
        "inline",
    ],
)
def test_a_fix_that_upstream_took_leaves_nothing(versions):
    assert result(*bodies(*versions)) == {}
    assert "already has" in carried(*bodies(*versions)).notes[0]


def test_a_partly_taken_fix_leaves_the_rest():
    old, upstream, patched = bodies("x = 1||y = 1", "x = 2||y = 1", "x = 2||y = 2")
    assert result(old, upstream, patched) == {A: patched}


def test_a_twin_with_the_fix_is_not_the_fix():
    fixed, twin = SCALE.replace(*GUARD), in_class("Twin", SCALE.replace(*GUARD))
    assert "no longer has scale" in reasons(
        {A: SCALE + OTHER, B: fixed}, {A: OTHER, B: fixed}, fixed + OTHER
    )
    old, patched = in_class("Model", SCALE), in_class("Model", fixed)
    assert result(old, twin + old, patched) == {A: twin + patched}


def test_lines_that_upstream_moved_are_not_lines_that_it_deleted():
    old, patched = bodies("x = 1|assert a.is_contiguous()|y = 2", "x = 1|y = 2")
    helper = "def helper(a):\n    assert a.is_contiguous()\n"
    assert result(old, patched, patched) == {}
    for upstream in ({A: patched + helper}, {A: patched, B: helper}):
        assert "may have moved them" in reasons(old, upstream, patched)


def test_a_deletion_is_not_lost_among_other_changes():
    old, upstream, patched = bodies(
        "a.check()|x = 1|y = 1||z = 1", "x = 1|y = 1|a.check()||z = 1", "x = 1|y = 1||z = 2"
    )
    assert "may have moved them" in reasons(old, upstream, patched)


def test_an_import_that_the_patch_moves_up_is_not_lost():
    old, upstream = "import a\nimport b\n", "import c\nimport a\n"
    assert carried(old, upstream, "import b\nimport a\nimport b\n").changes


def test_a_function_that_upstream_moved_is_not_one_that_it_deleted():
    upstream = {A: OTHER, B: SCALE.replace(*GUARD)}
    assert "the patch removes scale" in reasons(OTHER + SCALE, upstream, OTHER)


# Moves


@pytest.mark.parametrize("left", [{}, {A: "from vllm.b import scale\n"}], ids=["gone", "a stub"])
def test_a_moved_file_is_followed(left):
    moved = SCALE.replace("row * factor", "factor * row")
    done = carried(SCALE, {B: moved, **left}, SCALE.replace(*GUARD))
    assert done.changes == encoded({B: moved.replace(*GUARD)})
    assert (done.moves, done.conflicts) == ({A: B}, [])


def test_a_file_with_two_copies_conflicts_and_keeps_the_change_in_view():
    done = carried(SCALE, {B: SCALE, C: SCALE}, SCALE.replace(*GUARD))
    assert f"{B} or {C}" in done.conflicts[0].reason
    assert list(done.changes) == [A] and b"max(count, 1)" in done.changes[A]


def test_a_new_model_is_not_a_deleted_one_moved():
    old = in_class("Old", SCALE)
    assert "deleted this file" in reasons(old, {B: in_class("New", SCALE)}, old.replace(*GUARD))


def test_a_moved_function_is_followed_with_the_import_that_the_patch_added():
    def fix(text):
        return text.replace("sum(", "math.fsum(")

    old = f"import os\n\n\n{OTHER}\n\n{in_class('Kept', OTHER)}\n\n{SCALE}"
    upstream = {A: old.replace(f"\n\n{SCALE}", ""), B: f"import abc\n\n\n{SCALE}"}
    merged = result(old, upstream, "import math\n" + fix(old))
    assert merged == {B: f"import abc\nimport math\n\n\n{fix(SCALE)}"}


def test_a_function_is_followed_within_its_file_and_under_a_new_name():
    filler = "".join(f"def f{n}():\n    return {n}\n" for n in range(9))
    for moved in (SCALE, SCALE.replace("def scale", "def rescale")):
        merged = result(SCALE + filler, filler + moved, SCALE.replace(*GUARD) + filler)
        assert merged == {A: filler + moved.replace(*GUARD)}


def test_a_method_is_followed_into_a_base_class_only():
    old, base = in_class("Model", OTHER, SCALE), in_class("Base", SCALE)
    upstream = {A: "from vllm.b import Base\n" + in_class("Model(Base)", OTHER), B: base}
    assert result(old, upstream, old.replace(*GUARD)) == {B: base.replace(*GUARD)}
    upstream[A] = in_class("Model", OTHER)
    assert "no longer has scale" in reasons(old, upstream, old.replace(*GUARD))


def test_a_method_is_not_followed_into_a_base_that_lacks_what_the_patch_uses():
    old = in_class("Model", OTHER, SCALE)
    upstream = {A: "from vllm.b import Base\n" + in_class("Model(Base)", OTHER)}
    upstream[B] = in_class("Base", SCALE)
    assert "no longer has" in reasons(old, upstream, old.replace("len(rows)", "self.other()"))


def test_a_file_that_was_split_up_is_followed_by_its_definitions():
    old = in_class("One", OTHER) + in_class("Two", OTHER) + SCALE
    upstream = {B: in_class("One", OTHER), C: SCALE}
    assert result(old, upstream, old.replace(*GUARD)) == {C: SCALE.replace(*GUARD)}
    done = carried(old, upstream, old.replace(*GUARD) + "LIMIT = 2\n")
    assert [each.path for each in done.conflicts] == [A] and b"LIMIT = 2" in done.changes[A]


def test_a_renamed_file_is_known_by_the_modules_that_import_it():
    old, new = in_class("Old", SCALE), in_class("New", SCALE)
    ancestor, upstream = (
        {A: old, C: "from vllm.a import Old"},
        {B: new, C: "from vllm.b import New"},
    )
    assert result(ancestor, upstream, old.replace(*GUARD)) == {B: new.replace(*GUARD)}


def test_swapping_an_import_for_code_that_has_left_conflicts():
    old = f"from m import sum\n{FAR}{OTHER}{FAR}{SCALE}"
    upstream = {A: old.replace(SCALE, ""), B: SCALE}
    assert "no longer in this file" in reasons(old, upstream, old.replace("from m", "from n"))


def test_a_change_does_not_land_on_a_twin_that_took_its_place():
    old, twin = in_class("Model", SCALE), in_class("Twin", SCALE)
    kept = in_class("Kept", OTHER)
    merged = result(kept + old, {A: kept + twin, B: old}, kept + old.replace(*GUARD))
    assert merged == {B: old.replace(*GUARD)}


# Whole files


def test_a_file_that_the_patch_renames_takes_upstreams_changes():
    upstream = SCALE.replace("row * factor", "factor * row")
    merged = result(SCALE, upstream, {A: None, B: SCALE.replace(*GUARD)})
    assert merged == {A: None, B: upstream.replace(*GUARD)}


def test_added_and_deleted_files_are_carried_unless_upstream_touched_them():
    assert result(SCALE, SCALE, {A: None, B: OTHER}) == {A: None, B: OTHER}
    assert result(SCALE, {B: OTHER}, {A: None, B: OTHER}) == {}
    assert "upstream has changed" in reasons(SCALE, SCALE.replace(*GUARD), {A: None})
    assert "both changed" in reasons({}, SCALE, OTHER)


def test_a_file_added_to_a_folder_that_is_gone_conflicts():
    old, new = {"vllm/tuned/a.json": "1"}, {"vllm/kernels/tuned/a.json": "1"}
    assert "vllm/tuned, which upstream" in reasons(old, new, {"vllm/tuned/b.json": "2"})


def test_a_binary_file_is_never_merged():
    old, upstream, patched = ({"vllm/x.bin": b"\0" + each} for each in (b"1", b"2", b"3"))
    assert carried(old, old, patched).conflicts == []
    done = carried(old, upstream, patched)
    assert done.changes == patched and done.conflicts[0][:2] == ("vllm/x.bin", 0)


# Checks

FAR = "\n# one\n# two\n\n"


@pytest.mark.parametrize(
    ("versions", "reason"),
    [
        (("g(|  p=1,|)", "g(|  q=2,|  p=1,|)", "g(|  p=1,|  q=3,|)"), "does not compile"),
        (("x = {|  1: 1,|}", "x = {|  2: 2,|  1: 1,|}", "x = {|  1: 1,|  2: 3,|}"), "the key 2"),
        (("x = 1", "a.step()|x = 1", "x = 1|a.step()"), "both add `a.step()`"),
        (("x = 1||y = 2", "z = 1||y = 2", "x = 1||y = x"), "the name x is not defined"),
    ],
)
def test_a_result_that_git_takes_but_is_faulty_conflicts(versions, reason):
    assert reason in reasons(*bodies(*versions))


def test_a_name_that_both_sides_bind_conflicts_unless_it_is_the_same():
    assert "the name x" in reasons(FAR, "from m import x\n" + FAR, FAR + "from n import x\n")
    assert "the name other" in reasons(FAR, OTHER + FAR, FAR + OTHER.replace("1", "2"))
    assert result(FAR, OTHER + FAR, FAR + OTHER) == {}


def test_an_import_of_what_upstream_removed_conflicts():
    done = carried({A: FAR, B: OTHER}, {A: FAR, B: ""}, FAR + "from vllm.b import other\n")
    assert done.conflicts == [(A, 5, "after the merge, vllm.b has no other")]
    assert b"import other" in done.changes[A]


def test_a_fault_that_the_patch_always_had_is_not_the_merges():
    assert result(FAR, "x = 1\n" + FAR, FAR + "y = z\n") == {A: f"x = 1\n{FAR}y = z\n"}


def test_removing_what_upstream_has_begun_to_use_conflicts():
    assert "name os" in reasons(f"import os\n{FAR}", f"import os\n{FAR}os.sync()\n", FAR)
    upstream = {A: OTHER + FAR, B: "from vllm.a import other\n"}
    assert "vllm.a has no other" in reasons(OTHER + FAR, upstream, FAR)
    assert "no module vllm.a" in reasons(OTHER + FAR, upstream, {A: None})


def test_a_method_that_one_side_removes_and_the_other_calls_conflicts():
    method = SCALE.replace("rows, factor", "self, rows, factor")
    old, without = in_class("Model", OTHER, method), in_class("Model", method)
    calling = old.replace("len(rows)", "self.other()")
    assert "the patch removes self.other" in reasons(old, calling, without)
    assert "upstream removes self.other" in reasons(old, without, calling)
    inherits = "from vllm.b import Base\n" + without.replace("Model", "Model(Base)")
    assert result(old, {A: inherits, B: in_class("Base", OTHER)}, calling)


# What upstream only seems to have taken

TABLE = "T = {{\n{}}}\n"
ROWS = [f"    '{name}': {number},\n" for number, name in enumerate("pqrstu")]
IMPORTS = "import torch\nimport os\nimport re\n"


@pytest.mark.parametrize(
    "versions",
    [
        (IMPORTS, IMPORTS + "import torch_npu\n", "import torch_npu\n" + IMPORTS),
        [TABLE.format("".join(ROWS[n] for n in each)) for each in ((1, 2), (1, 2, 0), (0, 1, 2))],
        ("S = {1, 2}\n", f"S = {{1}}\n{FAR}S.add(2)\n", "S = {1}\n"),
        ("S = {'p', 'q'}\n", f"S = {{'p'}}\n{FAR}MORE = {{'q'}}\n", "S = {'p'}\n"),
        ("S = {1, 2}\n", f"S = {{1}}\n{FAR}def f():\n    S.update([2])\n", "S = {1}\n"),
        bodies("x = 1|g()", "x = 9|g()|x = min(x, 1)", "x = 9|g()"),
        (SCALE, SCALE.replace(*GUARD) + FAR + SCALE.replace("mean", "m"), SCALE.replace(*GUARD)),
    ],
    ids=["import", "table", "set", "another set", "in a function", "set again", "defined again"],
)
def test_a_change_in_another_order_or_undone_later_is_not_the_fix(versions):
    done = carried(*versions)
    assert done.conflicts and done.changes[A]  # which the user can mend


@pytest.mark.parametrize("place", [3, 0], ids=["at one place", "apart"])
def test_two_entries_with_one_id_conflict(place):
    old = ROWS[:3]
    theirs = [*old[:place], "    'y': 7,\n", *old[place:]]
    versions = (TABLE.format("".join(each)) for each in (old, theirs, [*old, "    'z': 7,\n"]))
    assert "the value 7" in reasons(*versions)


def test_two_members_of_an_enum_with_one_id_conflict():
    old = "class Kind(Enum):\n    P = 1\n    Q = 2\n"
    assert "the value 7" in reasons(
        old, old.replace("    P", "    Y = 7\n    P"), old + "    Z = 7\n"
    )
