"""What a drifted patch says of itself."""

import re

import pytest

from tests.support.trees import MemoryTree, diff, edits
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.nearest import nearest_source
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.patching.wording import gist


def module(*values):
    """Return a class for each value, far enough apart for a hunk each."""
    return "".join(
        f"class C{n}(Base):\n"
        + "".join(f"    field_{n}_{at} = {value if at == 5 else 0}\n" for at in range(11))
        for n, value in enumerate(values, 1)
    )


def fix(**counts):
    """Return a diff that sets each class's value from 1 to 2, in files with so many classes."""
    sides = {f"vllm/{k}.py": (module(*[1] * n), module(*[2] * n)) for k, n in counts.items()}
    return diff(
        "".join(file_diff(k, a.encode(), b.encode(), sections=True) for k, (a, b) in sides.items())
    )


def detail(patch, **files):
    verdict = judge(patch, MemoryTree({f"vllm/{name}.py": text for name, text in files.items()}))
    assert verdict.state == "drifted"
    return verdict.detail


def test_a_diff_counts_and_names_its_hunks_over_all_files():
    said = detail(fix(a=4, b=2, c=1, d=1), a=module(1, 7, 2, 8), b=module(9, 1), c=module(2))
    assert [line for line in said.split("\n") if line[:1].isalnum()] == [
        "4 of 8 hunks fail (a.py 2, 4; b.py 1; d.py 1), 2 are already there, 2 would apply",
        "hunk 2 of vllm/a.py (line 16, class C2): the file no longer has the code that the "
        "patch changes; nearest:",
        "hunk 4 of vllm/a.py (line 40, class C4): the file no longer has the code that the "
        "patch changes; nearest:",
        "hunk 1 of vllm/b.py (line 4, class C1): the file no longer has the code that the "
        "patch changes; nearest:",
        "vllm/d.py does not exist",
        "hunk 3 of vllm/a.py (line 28, class C3): already there",
        "hunk 1 of vllm/c.py (line 4, class C1): already there",
    ]
    assert re.findall(r"\+    field_(\w+ = \d)", said) == ["2_5 = 7", "4_5 = 8", "1_5 = 9"]
    assert gist(said) == said.partition("\n")[0] + "; vllm/d.py does not exist"


def test_a_diff_of_which_only_part_is_there_says_which():
    assert detail(fix(a=2, b=1), a=module(2, 1), b=module(1)).split("\n") == [
        "0 of 3 hunks fail, 1 is already there, 2 would apply",
        "hunk 1 of vllm/a.py (line 4, class C1): already there",
    ]


def test_every_failing_hunk_is_named_and_the_first_eight_have_hints():
    said = detail(fix(a=11), a=module(*[7] * 10, 1))
    assert said.startswith("10 of 11 hunks fail (a.py 1-10), 1 would apply\n")
    assert (
        said.count("no longer has the code that the patch changes"),
        said.count("--- expected"),
    ) == (10, 8)


def test_a_hunk_out_of_order_is_named():
    first, second = re.split(r"(?=class C2)", module(1, 1))
    assert "hunk 2 of vllm/a.py (line 16, class C2): the file has it at line 4, before" in detail(
        fix(a=2), a=second + first
    )


def test_a_crlf_file_fails_only_the_hunks_that_have_drifted():
    said = detail(fix(a=3), a=module(1, 7, 1).replace("\n", "\r\n"))
    assert said.startswith("1 of 3 hunks fails (a.py 2)") and "\r" not in said


def test_a_hint_shows_inserted_lines_and_no_false_change_after_them():
    expected = "    field_2_3 = 0\n    field_2_4 = 0\n    field_2_5 = 1\n"
    text = module(1, 1, 1).replace("    field_2_4", "    one = 1\n    two = 2\n    field_2_4")
    hint = nearest_source("a.py", text, expected).split("\n")
    assert [line for line in hint[1:] if line[0] != " "] == [
        "+++ a.py:17",
        "+    one = 1",
        "+    two = 2",
    ]


@pytest.mark.parametrize(
    ("expected", "now"),
    [
        ("size = compute(width, height)", "size = compute(width, height, depth)"),
        ("aux_hidden_states_supported = [", "eagle3_target_supported = ["),
        ("colour", "color"),
    ],
)
def test_a_hint_finds_a_line_that_was_reworded(expected, now):
    hint = nearest_source(
        "a.py", f"{module(1)}{now}\n{module(1)}the final hidden states.\n", expected
    )
    assert hint.endswith(f"a.py:13\n-{expected}\n+{now}")


def test_no_hint_is_given_where_nothing_is_alike():
    said = detail(edits(("quux", "x")), a=module(1))
    assert (
        said == "change 1 of 1: vllm/a.py no longer has the code that the patch changes, and has "
        "no similar code"
    )
