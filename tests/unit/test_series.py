import itertools
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support import sources
from tests.support.project import write_files
from tests.support.sources import OLD, fixed, result
from tests.support.trees import MemoryTree, diff
from vllm_images import Failure, open_project
from vllm_images.patchwork import series
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.textdiff import file_diff


def new(project, *arguments, name="fix", **options):
    return open_project(project.root).new_patch(name, *arguments, **options)


@st.composite
def histories(draw):
    lines = [f"line {n % draw(st.integers(1, 40))}\n" for n in range(draw(st.integers(1, 40)))]
    texts = ["".join(lines)]
    for _ in range(draw(st.integers(2, 4))):
        for _ in range(draw(st.integers(1, 2))):
            at = draw(st.integers(0, len(lines)))
            added = draw(st.lists(st.sampled_from(["x\n", "y\n", "line 0\n"]), max_size=3))
            lines[at : at + draw(st.integers(0, 3))] = added
        texts.append("".join(lines).removesuffix(draw(st.sampled_from(["", "", "\n"]))))
    return [text.encode() for text, _ in itertools.groupby(texts)]


@given(histories())
def test_a_folded_series_gives_its_last_file_and_its_reverse_the_first(texts):
    assume(texts[0] != texts[-1] and all(texts))
    parts = diff("".join(file_diff("vllm/a.txt", *each) for each in itertools.pairwise(texts)))
    for chosen, start, end in ((parts["diff"], 0, -1), (series.reverse(parts["diff"]), -1, 0)):
        folded = diff(series.diff_text(series.squash(chosen)))
        verdict = judge(folded, MemoryTree({"vllm/a.txt": texts[start]}))
        assert verdict.changes == {"vllm/a.txt": texts[end]}


@pytest.fixture
def commits(project, tmp_path):
    """Three commits that rewrite each other's lines, and add, rename and delete files."""
    write_files(project.root, sources.files(OLD, None))
    start = project.commit()
    write_files(project.root, {"vllm/a.py": fixed(OLD), "vllm/c.py": "C = 1\n", "tests/t.py": "x"})
    project.commit()
    (project.root / "vllm/a.py").rename(project.root / "vllm/z.py")
    write_files(project.root, {"vllm/c.py": "C = 2\n", "vllm/b.py": "B = 2\n"})
    project.commit()
    write_files(project.root, {"vllm/z.py": OLD.replace("60", "901")})
    (project.root / "vllm/b.py").unlink()
    project.commit()
    project.git("format-patch", "--cover-letter", "-o", tmp_path / "series", start)
    return sorted(map(str, tmp_path.glob("series/000[123]*")))


@pytest.mark.parametrize("form", ["files", "folder", "mailbox", "quilt", "against"])
def test_a_series_in_any_form_becomes_one_patch(project, commits, tmp_path, form):
    old, names = sources.folder(tmp_path, "old", OLD), [Path(each).name for each in commits]
    if form == "mailbox":
        write_files(tmp_path, {"all.mbox": "".join(Path(each).read_text() for each in commits)})
    if form == "quilt":
        write_files(tmp_path / "series", {"series": "# Ours.\r\n" + " -p1 # x\r\n".join(names)})
    given = {"mailbox": "all.mbox", "folder": "series", "quilt": "series/series"}.get(form)
    new(project, str(tmp_path / given) if given else commits, against=old * (form == "against"))
    found = [result(project, old, path=f"vllm/{name}.py") for name in "abcz"]
    assert found == [None, None, "C = 2\n", OLD.replace("60", "901")]


def test_a_reversed_series_undoes_it(project, commits):
    project.cli("patch", "new", "fix", *commits, "--reverse")
    found = [result(project, str(project.root), path=f"vllm/{name}.py") for name in "abcz"]
    assert found == [OLD, "B = 1\n", None, None]


def test_diffs_that_do_not_follow_on_need_a_source(project, tmp_path):
    both = [fixed(OLD), OLD + "END = 1\n"]
    diffs = [file_diff("vllm/a.py", OLD.encode(), each.encode()) for each in both]
    write_files(
        tmp_path, {"1.diff": diffs[0], "2.diff": diffs[1].replace("-8,3 +8,4", "-6,3 +6,4")}
    )
    given, old = [str(tmp_path / f"{n}.diff") for n in "12"], sources.folder(tmp_path, "old", OLD)
    with pytest.raises(Failure, match="pass --against"):
        new(project, given)
    new(project, given, against=old)
    assert result(project, old) == fixed(OLD) + "END = 1\n"


def test_a_few_edited_files_are_compared_with_an_image(project, standins, tmp_path):
    base = sources.image(standins, OLD)
    write_files(tmp_path, {"whole/vllm/a.py": fixed(OLD), "inside/a.py": fixed(OLD)})
    project.cli("patch", "new", "fix", base, tmp_path / "whole")
    new(project, base, tmp_path / "inside", name="rooted", root="vllm")
    for name in ("fix", "rooted"):
        assert result(project, base, name) == fixed(OLD)
        assert result(project, base, name, "vllm/b.py") == "B = 1\n"
    with pytest.raises(Failure, match="--root"):
        new(project, base, tmp_path / "inside", name="lost")
    with pytest.raises(Failure, match="typo is not a directory"):
        new(project, ["typo", str(tmp_path / "whole")], name="lost")
