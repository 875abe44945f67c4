import hashlib
import itertools

import pytest

from tests.support import sources
from tests.support.sources import NEARBY, OLD, REWRITTEN, fixed, result, snapshot, write_fix
from tests.support.trees import MemoryTree, edits
from vllm_images import Failure, open_project
from vllm_images.runtime.patching.judge import judge


@pytest.fixture
def old(tmp_path):
    return sources.folder(tmp_path, "old", OLD)


def rebase(project, old, new, **options):
    return open_project(project.root).rebase_patch("fix", start=old, onto=new, **options)


@pytest.mark.parametrize("kind", ["diff", "edits", "files"])
def test_a_carried_patch_fits_both_bases(project, old, tmp_path, kind):
    if kind == "diff":
        write_fix(project, old)
    elif kind == "edits":
        anchor = "first = 1\n    second = 2\n    wait = 60"
        project.edit("fix", anchor, fixed(anchor))
    else:
        replaces = hashlib.sha256(OLD.encode()).hexdigest()
        entry = {"file": "vllm/a.py", "from": "a.py", "replaces": replaces}
        project.patch("fix", {"a.py": fixed(OLD)}, files=[entry])
    new = sources.folder(tmp_path, "new", NEARBY, "2.0")
    assert result(project, new) == "drifted"
    assert rebase(project, old, new).outcome == "carried"
    assert [result(project, each) for each in (old, new)] == [fixed(OLD), fixed(NEARBY)]
    before = snapshot(project.root)
    assert rebase(project, old, new).outcome == "unchanged" and snapshot(project.root) == before


@pytest.mark.parametrize("upstream", [fixed(OLD), fixed(NEARBY)])
def test_a_fix_that_upstream_took_is_fixed(project, old, tmp_path, upstream):
    write_fix(project, old)
    new, before = sources.folder(tmp_path, "new", upstream), snapshot(project.root)
    assert rebase(project, old, new).outcome == "fixed" and snapshot(project.root) == before


def test_a_conflict_stores_nothing_until_it_is_mended_and_saved(project, old, tmp_path):
    write_fix(project, old)
    new, before = sources.folder(tmp_path, "new", REWRITTEN, "2.0"), snapshot(project.root)
    done = project.json("patch", "rebase", "fix", "--from", old, "--onto", new, code=1)
    assert (done["outcome"], done["conflicts"][0]["path"]) == ("conflict", "vllm/a.py")
    file = project.root / done["directory"] / "vllm/a.py"
    marked = file.read_text()
    assert "<<<<<<< vllm 2.0\n    wait = size * 2\n" in marked and ">>>>>>> fix\n" in marked
    assert "a.py:7: a conflict marker" in project.cli("patch", "save", "fix", code=2).stderr
    mended = REWRITTEN.replace("size * 2", "max(size * 2, 900)")
    file.write_text(f'{mended}"""\n=======\n"""\n')
    with pytest.raises(Failure, match="a conflict marker"):
        open_project(project.root).save_patch("fix")
    with pytest.raises(Failure, match="unsaved edits"):
        rebase(project, old, new)
    assert snapshot(project.root) == before
    file.write_text(mended)
    open_project(project.root).save_patch("fix")
    assert [result(project, each) for each in (old, new)] == [fixed(OLD), mended]


def test_conditions_follow_a_file_that_moved(project, old, tmp_path):
    project.edit("fix", "wait = 60", "wait = 900", requires={"file": "vllm/a.py"})
    new = sources.folder(tmp_path, "new", None, "2.0", moved=NEARBY)
    assert result(project, new) == "blocked"
    assert rebase(project, old, new).outcome == "carried"
    assert result(project, new, path="vllm/moved.py") == fixed(NEARBY)
    assert result(project, old) == fixed(OLD)


def test_no_merge_gets_past_requires(project, old, tmp_path):
    project.edit("fix", "wait = 60", "wait = 900", requires={"file": "vllm/b.py"})
    done = rebase(project, old, sources.folder(tmp_path, "new", NEARBY, b=None))
    assert (done.outcome, done.directory) == ("conflict", None)
    assert "requires: vllm/b.py exists" in done.details[0]


@pytest.mark.parametrize("versions", [("1.0", "2.0+rocm"), ("2.0", "1.0"), (None, None)])
def test_an_import_that_moved_gets_a_form_for_that_base_alone(project, tmp_path, versions):
    old = sources.folder(tmp_path, "old", OLD, versions[0])
    new = sources.folder(tmp_path, "new", OLD, versions[1], b="", c="B = 1\n")
    write_fix(project, old, lambda text: "from vllm.b import B\n" + text.replace("60", "B"))
    assert result(project, new) == "error"
    done = rebase(project, old, new)
    assert done.outcome == "conflict" and "B" in done.conflicts[0].reason
    with pytest.raises(Failure, match=r"nothing was edited|a conflict marker"):
        open_project(project.root).save_patch("fix")
    mended = "from vllm.c import B\n" + OLD.replace("60", "B")
    (done.directory / "vllm/a.py").write_text(mended)
    open_project(project.root).save_patch("fix")
    assert result(project, new) == mended and result(project, old).startswith("from vllm.b")


def test_a_rebase_starts_where_the_patch_applies_and_guesses_nothing(project, old, tmp_path):
    write_fix(project, old)
    newer, newest = (sources.folder(tmp_path, n, t) for n, t in (("n", NEARBY), ("m", REWRITTEN)))
    with pytest.raises(Failure, match=r"to which the patch applies.* is drifted"):
        rebase(project, newer, newest)
    project.edit("fix", "a", "b", file="absent/a.py")
    with pytest.raises(Failure, match="unchecked"):
        rebase(project, old, newer)


def test_pruning_leaves_the_forms_in_use_and_a_plain_patch_at_last(project, standins):
    texts = [OLD, NEARBY, NEARBY.replace("fourth = 4", "fourth = 400")]
    bases = [sources.image(standins, text, f"{n}.0") for n, text in enumerate(texts, 1)]
    folder = write_fix(project, bases[0]).folder
    for start, onto in itertools.pairwise(bases):
        assert rebase(project, start, onto).outcome == "carried"
    with pytest.raises(Failure, match="no target uses the patch fix"):
        open_project(project.root).prune_patch("fix")
    project.recipe(base=bases[2], patches=["fix"])
    assert open_project(project.root).prune_patch("fix", keep=[bases[1]]) == ["form 1"]
    assert [result(project, each) for each in bases] == ["drifted", *map(fixed, texts[1:])]
    assert project.cli("patch", "prune", "fix").stdout == "dropped the form for vllm 2.0\n"
    assert sorted(each.name for each in folder.iterdir()) == ["patch.yaml", "vllm-3.0.diff"]
    assert (folder / "patch.yaml").read_text().endswith(".\ndiff: vllm-3.0.diff\n")
    assert result(project, bases[2]) == fixed(texts[2])


def form(find, replace, **keys):
    return {"edits": edits((find, replace))["edits"], **keys}


@pytest.mark.parametrize(
    ("text", "when", "expected"),
    [
        ("one = 1\ntwo = 2\n", None, "one = 10\ntwo = 2\n"),
        ("two = 2\n", None, "two = 20\n"),
        ("one = 1\ntwo = 2\n", {"file": "vllm/a.py"}, "one = 1\ntwo = 20\n"),
        ("one = 1\n", {"file": "vllm/a.py"}, "drifted"),
        ("two = 2\n", {"file": "vllm/gone.py"}, "drifted"),
        ("one = 1\n", {"package": "vllm", "version": ">1"}, "unchecked"),
        ("two = 20\n", None, "present"),
        ("one = 10\ntwo = 2\n", None, "drifted"),
    ],
)
def test_the_first_form_that_fits_is_used_unless_a_when_rules_it_out(text, when, expected):
    second = form("two = 2\n", "two = 20\n", **({"when": [when]} if when else {}))
    patch = edits(("one = 1\n", "one = 10\n"), forms=[second])
    verdict = judge(patch, MemoryTree({"vllm/a.py": text}))
    assert (verdict.changes.get("vllm/a.py", b"").decode() or verdict.state) == expected


@pytest.mark.parametrize("empty", ["diff: null", "diff: ~\nroot: ~", "forms: null", "forms: []"])
def test_a_null_key_of_a_patch_counts_as_absent(project, old, tmp_path, empty):
    change = "edits: {file: vllm/a.py, find: wait = 60, replace: wait = 90}"
    project.write("recipes/patches/fix/patch.yaml", f"description: Waits.\n{empty}\n{change}\n")
    write_fix(project, old, lambda text: text.replace("90", "900"))
    new = sources.folder(tmp_path, "new", NEARBY, "2.0")
    assert rebase(project, old, new).outcome == "carried"
    assert open_project(project.root).prune_patch("fix", keep=[new]) == ["form 1"]
    assert result(project, new) == fixed(NEARBY)


@pytest.mark.parametrize("meanwhile", ["edited", "mended elsewhere"])
def test_a_mended_conflict_notices_that_the_patch_changed_meanwhile(
    project, old, tmp_path, meanwhile
):
    write_fix(project, old)
    new = sources.folder(tmp_path, "new", REWRITTEN, "2.0")
    work, mended = tmp_path / "work", REWRITTEN.replace("* 2", "* 900")
    (rebase(project, old, new, directory=work).directory / "vllm/a.py").write_text(mended)
    write_fix(project, old if meanwhile == "edited" else new, lambda text: text + "MORE = 1\n")
    with pytest.raises(Failure, match="has changed since this work tree"):
        open_project(project.root).save_patch("fix", directory=work)
    open_project(project.root).save_patch("fix", directory=work, force=True)
    assert result(project, new) == mended


def test_an_edit_goes_to_the_form_that_applied_though_another_has_the_same_diff(project, old):
    write_fix(project, old)
    whens = [{"package": "vllm", "version": wanted} for wanted in ("==0.9", "==1.0")]
    project.patch("fix", forms=[{"diff": "fix.diff", "when": when} for when in whens])
    write_fix(project, old, lambda text: text + "MORE = 1\n")
    assert result(project, old) == fixed(OLD) + "MORE = 1\n"


def test_a_source_to_keep_is_judged_after_the_patches_before_this_one(project, old, standins):
    new = sources.image(standins, NEARBY, "2.0")
    project.edit("first", "third = 3", "third = 33")
    project.recipe(base=new, patches=["first"])
    write_fix(project, old, target="t")
    project.recipe(base=new, patches=["first", "fix"])
    assert rebase(project, old, new, target="t").outcome == "carried"
    assert open_project(project.root).prune_patch("fix", keep=[old]) == []


@pytest.mark.parametrize("command", ["save", "prune"])
def test_a_diff_that_is_linked_from_elsewhere_is_left_alone(project, old, tmp_path, command):
    link, shared = write_fix(project, old).folder / "fix.diff", project.root / "shared.diff"
    link.symlink_to(link.rename(shared))
    before, new = shared.read_text(), sources.folder(tmp_path, "new", NEARBY, "2.0")
    if command == "save":
        write_fix(project, old, lambda text: text + "MORE = 1\n")
        assert result(project, old) == fixed(OLD) + "MORE = 1\n"
    else:
        rebase(project, old, new)
        assert open_project(project.root).prune_patch("fix", keep=[new]) == ["form 1"]
    assert shared.read_text() == before
