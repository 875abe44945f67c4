import contextlib

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.project import cli, run, write_files
from tests.support.servers import serving
from tests.support.trees import MemoryTree, diff
from vllm_images.errors import BadInput
from vllm_images.runtime.patching.judge import judge
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.patching.tree import Overlay

HUNK = "@@ -1,3 +1,3 @@\n a = 1\n-b = 2\n+b = 3\n c = 4\n"
PLAIN = f"--- a/vllm/a.py\n+++ b/vllm/a.py\n{HUNK}"
TREE = MemoryTree({"vllm/a.py": "a = 1\nb = 2\nc = 4\n"})
PATCHED = {"vllm/a.py": b"a = 1\nb = 3\nc = 4\n"}
MAIL = (
    f"From {'0' * 40} Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Fix b\n\n- a list\n---\n "
    "a.py | 2 +-\n\n"
)


def of(path):
    return f"diff --git a/{path} b/{path}\n" + PLAIN.replace("vllm/a.py", path)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.removesuffix("\n"),
        PLAIN.replace(" a/", " ").replace(" b/", " "),
        PLAIN.replace("-1,3 +1,3", "-40,3 +40,3"),
        "--- /usr/lib/python3/dist-packages/vllm/a.py.orig\t2026-01-01\n+++ "
        f"/usr/lib/python3/dist-packages/vllm/a.py\t2026-01-01\n{HUNK}",
        f"--- /workspace/vllm/vllm/a.py\n+++ /workspace/vllm/vllm/a.py\n{HUNK}",
        f"--- a/site-packages/vllm/a.py\n+++ b/site-packages/vllm/a.py\n{HUNK}",
        f"{MAIL}{of('vllm/a.py')}-- \n2.39.5\n\n",
    ],
)
def test_diffs_as_people_bring_them_apply(text):
    assert judge(diff(text), TREE).changes == PATCHED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("@@ -1,3 +1,3 @@", "@@ -1,x +1,3 @@"), "fix.diff:3: broken hunk header"),
        (PLAIN + "@ -9,1 +9,1 @@\n-x\n+y\n", "fix.diff:8: this line is outside any hunk"),
        (PLAIN + "+forgotten\n", "fix.diff:8: this line is outside any hunk"),
        (PLAIN.replace("-1,3 +1,3", "-1,5 +1,5"), "the hunk at line 3 does not have"),
        (PLAIN.replace(HUNK, "@@ -2,0 +3 @@\n+x\n"), "no context"),
        (of("vllm/../../etc/x.py"), "not a path inside a package"),
        (of("csrc/attention.cu"), "needs a source build"),
        (of("tests/test_a.py"), "changes no file of an installed package"),
        ("<html>", "fix.diff:1: this is not a diff"),
    ],
)
def test_a_broken_diff_is_an_error_with_its_line(text, message):
    with pytest.raises(BadInput, match=message):
        diff(text)


def test_no_fuzz():
    assert judge(diff(PLAIN), MemoryTree({"vllm/a.py": "a = 9\nb = 2\nc = 4\n"})).state == "drifted"


def test_a_fix_that_landed_among_changed_lines_is_drifted_with_a_hint():
    verdict = judge(diff(PLAIN), MemoryTree({"vllm/a.py": "a = 9\nb = 3\nc = 4\n"}))
    assert verdict.state == "drifted" and "may have the fix" in verdict.detail


def test_patch_new_does_not_guess_a_packages_name(project):
    write_files(project.root, {"orig/__init__.py": "a", "edited/__init__.py": "b"})
    assert "which package" in project.cli("patch", "new", "fix", "orig", "edited", code=2).stderr
    write_files(
        project.root,
        {
            f"{side}/{name}": ""
            for side in ("orig", "edited")
            for name in ("envs.py", "sampling_params.py")
        },
    )
    project.cli("patch", "new", "fix", "orig", "edited")
    assert "+++ b/vllm/__init__.py" in (project.root / "recipes/patches/fix/fix.diff").read_text()


def test_git_adds_deletes_and_renames(project):
    body = "".join(f"x{n} = {n}\n" for n in range(20))
    before = {"vllm/gone.py": "g = 1\n", "vllm/old.py": body, "vllm/é a.py": "e = 1"}
    write_files(project.root, before)
    project.commit()
    after = {"vllm/new.py": body + "y = 1\n", "vllm/sub/__init__.py": "", "vllm/é a.py": "e = 2"}
    project.git("rm", "-q", "vllm/gone.py", "vllm/old.py")
    write_files(project.root, after)
    project.git("add", "-A")
    patch = diff(run("git", "diff", "--cached", "-M", cwd=project.root).stdout)
    changes = judge(patch, MemoryTree(before)).changes
    assert changes == {"vllm/gone.py": None, "vllm/old.py": None} | MemoryTree(after).files
    assert judge(patch, MemoryTree(after)).state == "present"


lines = st.sampled_from(
    ["a\n", "a\n", "b\n", "\n", " \n", "a\r\n", "-- a\n", "++ b\n", "@@ x\n", "\\ x\n", "é\f\n"]
)
texts = st.one_of(
    st.text(),
    st.builds(
        lambda a, end: "".join(a) + end, st.lists(lines, max_size=25), st.sampled_from(["", "a"])
    ),
)


@settings(max_examples=1500)
@given(texts, texts, texts)
def test_a_diff_between_any_two_texts_applies_exactly(before, after, other):
    assume(before != after and "\0" not in before + after)
    patch = diff(file_diff("vllm/a.txt", before.encode(), after.encode()))
    tree = MemoryTree({"vllm/a.txt": before})
    verdict = judge(patch, tree)
    assert (verdict.state, verdict.changes) == ("needed", {"vllm/a.txt": after.encode()})
    assert judge(patch, Overlay(tree, verdict.changes)).state == "present"
    elsewhere = judge(patch, MemoryTree({"vllm/a.txt": other}))
    assert elsewhere.state == "needed" or elsewhere.changes == {}


@settings(max_examples=1000)
@given(
    st.lists(
        st.one_of(
            st.sampled_from((MAIL + of("vllm/a.py")).splitlines(keepends=True)),
            lines,
            st.text(max_size=6),
        ),
        max_size=12,
    ),
    st.integers(0, 8),
)
def test_fuzzed_diffs_are_refused_or_judged(noise, at):
    whole = of("vllm/a.py").splitlines(keepends=True)
    with contextlib.suppress(BadInput):
        verdict = judge(diff("".join(whole[:at] + noise + whole[at + 1 :])), TREE)
        assert bool(verdict.changes) == (verdict.state == "needed")


def test_patch_new_from_a_pull_request_drops_tests_and_docs(project):
    content = of("docs/x.md") + of("vllm/a.py") + of("tests/kernels/x.cu")
    with serving(lambda request: request.reply(200, content.encode())) as server:
        link = f"http://{server.address}/org/vllm/pull/12"
        notes = project.cli("patch", "new", "fix", f"{link}/files").stderr
    assert server.seen[0][1] == "/org/vllm/pull/12.diff"
    assert "dropped docs/x.md" in notes and "dropped tests/kernels/x.cu" in notes
    project.recipe(patches="fix")
    (patch,) = project.plan().patches
    assert (patch["upstream"], judge(patch, TREE).changes) == (link, PATCHED)


def test_patch_new_refuses_paths_that_start_inside_vllm_until_it_has_their_root(project):
    project.write("pr.diff", of("parser/a.py").encode())
    assert "--root vllm" in project.cli("patch", "new", "fix", "pr.diff", code=2).stderr
    assert list((project.root / "recipes").iterdir()) == []
    for name, root in (("fix", "vllm/"), ("other", ".")):
        project.cli("patch", "new", name, "pr.diff", "--root", root)
    project.recipe(patches=["fix", "other"])
    files = [patch["diff"][0]["file"] for patch in project.plan().patches]
    assert files == ["vllm/parser/a.py", "parser/a.py"]


def test_patch_new_refuses_a_kernel_and_writes_nothing(project):
    project.write("pr.diff", (of("vllm/a.py") + of("csrc/k.cu")).encode())
    assert (
        "pr.diff:9: csrc/k.cu is compiled"
        in project.cli("patch", "new", "fix", "pr.diff", code=2).stderr
    )
    assert list((project.root / "recipes").iterdir()) == []


@pytest.mark.parametrize("inside", ["", "vllm"])
def test_patch_new_from_two_directories(project, tmp_path, inside):
    for side, files in (
        ("before", TREE.files),
        ("after", PATCHED | {"vllm/__pycache__/a.pyc": b"\0"}),
    ):
        write_files(tmp_path / side, files | {"vllm/__init__.py": ""})
    cli(
        "-C",
        project.root,
        "patch",
        "new",
        "fix",
        tmp_path / "before" / inside,
        tmp_path / "after" / inside,
    )
    project.recipe(patches="fix")
    assert judge(project.plan().patches[0], TREE).changes == PATCHED
    assert "exists" in project.cli("patch", "new", "fix", "x.diff", code=2).stderr
