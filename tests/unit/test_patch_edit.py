import hashlib
import shutil

import pytest

from tests.support import sources
from tests.support.project import run, write_files
from tests.support.sources import NEARBY, OLD, fixed, result, snapshot, write_fix
from vllm_images import Failure, open_project
from vllm_images.patchwork import work_tree

MANIFEST = """\
# Ask the serving team before changing this.
description: It waits too little.  # seen on long prompts
upstream: https://x.example/pull/1
edits:
  # The default is a minute.
  - file: &file vllm/a.py
    find: wait = 60
    replace: wait = 900
requires: {file: *file, contains: limit}
"""


@pytest.fixture
def old(tmp_path):
    return sources.folder(tmp_path, "old", OLD)


def edit(project, source, name="fix", **options):
    return open_project(project.root).edit_patch(name, against=source, **options)


def save(project, name="fix", **options):
    return open_project(project.root).save_patch(name, **options)


def append(path, text):
    path.write_text(path.read_text() + text)


def test_an_edit_is_what_git_diff_shows_and_saving_keeps_all_else(project, old, tmp_path):
    project.write("recipes/patches/fix/patch.yaml", MANIFEST)
    work = tmp_path / "my work"
    hostile = write_files(tmp_path, {"config": "[commit]\ngpgsign=true\n[core]\nautocrlf=true\n"})
    env = {"GIT_CONFIG_GLOBAL": str(hostile / "config"), "GIT_DIR": str(tmp_path / "other")}
    said = project.cli("patch", "edit", "fix", "--against", old, "--dir", work, env=env).stderr
    assert f"patch save fix --dir '{work}'" in said
    assert "-    wait = 60\n+    wait = 900\n" in run("git", "diff", cwd=work).stdout
    before = snapshot(project.root)
    assert save(project, directory=work).written == [] and snapshot(project.root) == before

    for number in (1, 2):
        append(work / "vllm/a.py", f"MORE_{number} = 1\n")
        said = project.cli("patch", "save", "fix", "--dir", work).stderr
        assert ("is now a diff" in said) == (number == 1)
        assert result(project, old) == (work / "vllm/a.py").read_text()
    assert (project.root / "recipes/patches/fix/patch.yaml").read_text() == (
        MANIFEST.partition("edits:")[0]
        + "# The default is a minute.\n"
        + "requires: {file: vllm/a.py, contains: limit}\ndiff: fix.diff\n"
    )


def test_added_and_deleted_files_are_saved_whatever_git_is_told(project, old):
    work = edit(project, old)
    (work / "vllm/b.py").unlink()
    litter = {"vllm/a.py.orig": "x", "vllm/.a.py.swp": "x", "notes.txt": "x", "vllm/NOTES.md": "x"}
    write_files(work, {"vllm/new/__init__.py": "", "vllm/new/c.py": "C = 1", **litter})
    write_files(work, {".gitignore": "c.py\n"})
    run("git", "-c", "user.name=t", "-c", "user.email=t@t", "commit", "-qam", "mine", cwd=work)
    saved = save(project, description="Moves B.")
    assert saved.files == ["vllm/b.py", "vllm/new/__init__.py", "vllm/new/c.py"]
    assert [result(project, old, path=path) for path in saved.files] == [None, b"", "C = 1"]
    assert "description: Moves B.\n" in (saved.folder / "patch.yaml").read_text()
    (work / "vllm/NOTES.md").unlink()
    edit(project, old)
    assert "+C = 1" in run("git", "diff", cwd=work).stdout and (work / "notes.txt").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_an_editor_does_to_a_file_is_no_change(project, old, encoding):
    work = edit(project, old)
    for name, text in (("a", fixed(OLD)), ("b", "B = 1\n")):
        (work / f"vllm/{name}.py").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert save(project).files == ["vllm/a.py"] and result(project, old) == fixed(OLD)


def test_unsaved_edits_and_other_peoples_folders_are_never_overwritten(project, old, tmp_path):
    write_fix(project, old)
    newer = sources.folder(tmp_path, "newer", "# A licence.\n" + OLD, b=None)
    work = edit(project, newer)
    assert not (work / "vllm/b.py").exists()
    write_files(work, {"vllm/mine.py": "MINE = 1\n"})
    with pytest.raises(Failure, match=r"unsaved edits in vllm/mine\.py"):
        edit(project, old)
    with pytest.raises(Failure, match="is not empty"):
        edit(project, old, directory=tmp_path / "newer")
    with pytest.raises(Failure, match="of the patch fix, not of other"):
        save(project, "other", directory=work)
    assert (work / "vllm/mine.py").exists()


def test_the_earlier_patches_of_a_target_lie_under_the_edit(project, old):
    project.edit("first", "wait = 60", "wait = 900")
    project.edit("last", "B = 1", "B = 2", file="vllm/b.py")
    project.recipe(patches=["first"])
    write_fix(project, old, lambda text: text.replace("900", "901"), target="t")
    project.recipe(patches=["first", "fix", "last"])
    assert "wait = 901" in result(project, old, target="t") and result(project, old) == "drifted"
    work = edit(project, old, target="t")
    assert "-    wait = 900\n" in run("git", "diff", cwd=work).stdout
    assert (work / "vllm/b.py").read_text() == "B = 1\n"


@pytest.mark.parametrize(
    ("added", "refusal"),
    [
        ("def broken(:\n", r"does not compile: vllm/a\.py:11"),
        ("from vllm.b import Gone\n", r"vllm/a\.py:11: .*Gone"),
        ("<<<<<<< ours\n", r"vllm/a\.py:11: a conflict marker"),
        ("", "does not differ"),
    ],
)
def test_an_unsound_edit_is_not_saved(project, old, added, refusal):
    append(edit(project, old) / "vllm/a.py", added)
    with pytest.raises(Failure, match=refusal):
        save(project)
    assert not (project.root / "recipes/patches").exists()


def test_a_patch_or_a_source_that_changed_meanwhile_is_noticed(project, old, tmp_path):
    project.edit("fix", "wait = 60", "wait = 900")
    append(edit(project, old) / "vllm/a.py", "MINE = 1\n")
    project.edit("fix", "wait = 60", "wait = 901")
    with pytest.raises(Failure, match="has changed since this work tree"):
        save(project)
    save(project, force=True)
    assert result(project, old) == fixed(OLD) + "MINE = 1\n"
    sources.folder(tmp_path, "old", NEARBY)
    with pytest.raises(Failure, match=r"vllm/a\.py has changed in"):
        save(project)


def test_whole_files_stay_whole_files_and_binary_ones_become_them(project, old):
    replaces = hashlib.sha256(OLD.encode()).hexdigest()
    entry = {"file": "vllm/a.py", "from": "mine.py", "replaces": replaces}
    project.patch("fix", {"mine.py": fixed(OLD)}, files=[entry])
    saved = write_fix(project, old, lambda text: text + "MORE = 1\n")
    assert (saved.folder / "mine.py").read_text() == fixed(OLD) + "MORE = 1\n"
    write_files(edit(project, old, "table"), {"vllm/table.bin": b"\0\1\r\n"})
    save(project, "table")
    assert result(project, old, "table", "vllm/table.bin") == "\0\1\r\n"


def test_a_diffs_own_comments_stay(project, old):
    stored = write_fix(project, old).folder / "fix.diff"
    stored.write_text("From: A Contributor\n\nWait longer.\n\n" + stored.read_text())
    write_fix(project, old, lambda text: text + "MORE = 1\n")
    assert stored.read_text().startswith("From: A Contributor\n\nWait longer.\n\ndiff --git")


def test_an_image_gives_other_packages_and_data_files_on_request(project, standins):
    site = standins.system.site
    extra = {"other/__init__.py": "X = 1\n", "vllm/t/chat.jinja": "hi\n", "vllm/t/k.json": "{}"}
    contents = sources.files(OLD) | extra
    base = standins.base({f"{site}/{path}": text for path, text in contents.items()})
    work = edit(project, base, packages=["other"], files=["vllm/*.jinja"])
    assert not (work / "vllm/t/k.json").exists()
    append(work / "vllm/t/chat.jinja", "there\n")
    append(work / "other/__init__.py", "Y = 2\n")
    save(project)
    assert result(project, base, path="vllm/t/chat.jinja") == "hi\nthere\n"
    assert result(project, base, path="other/__init__.py") == "X = 1\nY = 2\n"


def test_a_source_that_the_patch_does_not_fit_gets_a_form_of_its_own(project, old, tmp_path):
    write_fix(project, old)
    shutil.rmtree(project.root / ".work")
    newer = sources.folder(tmp_path, "newer", NEARBY, "2.0")
    write_fix(project, newer)
    assert [result(project, each) for each in (old, newer)] == [fixed(OLD), fixed(NEARBY)]
    with pytest.raises(Failure, match="fix is present"):
        edit(project, sources.folder(tmp_path, "fixed", fixed(OLD)))


def test_an_edited_built_in_patch_becomes_the_projects_own(project, tmp_path):
    line = '    "Eagle3LlamaForCausalLM": ("llama_eagle3", "Eagle3LlamaForCausalLM"),\n'
    path, name = "vllm/model_executor/models/registry.py", "minimax-m2-eagle3-alias"
    source = str(write_files(tmp_path / "source", {path: f"MODELS = {{\n{line}}}\n"}))
    with pytest.raises(Failure, match="does not cover your edit"):
        write_fix(project, source, lambda text: text + "MORE = 1\n", name, path)
    saved = open_project(project.root).save_patch(name, force=True)
    assert saved.folder == project.root / "recipes/patches" / name
    assert "fixed_when" in (saved.folder / "patch.yaml").read_text()
    assert "MiniMaxM2" in result(project, source, name, path).partition("MORE")[0]


def test_what_a_save_did_not_store_stays_unsaved(project, old):
    work = write_files(edit(project, old), {"vllm/a.py": fixed(OLD), "vllm/NOTES.md": "Mine."})
    save(project)
    with pytest.raises(Failure, match=r"unsaved edits in vllm/NOTES\.md"):
        edit(project, old)
    saving = work_tree.WorkTree(work)
    assert saving.unsaved() == ["vllm/NOTES.md"]
    append(work / "vllm/b.py", "LATE = 1\n")
    saving.mark_saved("digest", [])
    assert work_tree.WorkTree(work).unsaved() == ["vllm/b.py"]


def test_a_folder_whose_writing_was_interrupted_is_not_saved(project, old, tmp_path, monkeypatch):
    write_fix(project, old)
    newer, before = sources.folder(tmp_path, "newer", NEARBY), snapshot(project.root)

    def interrupt(*arguments, **_):
        if "commit" in arguments:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(work_tree.git, "run", interrupt)
        edit(project, newer)
    with pytest.raises(Failure, match="half written"):
        save(project)
    assert snapshot(project.root) == before


def test_a_new_description_alone_leaves_the_change_as_it_is_written(project, old):
    project.write("recipes/patches/fix/patch.yaml", MANIFEST)
    edit(project, old)
    manifest = save(project, description="It gives up.").folder / "patch.yaml"
    assert manifest.read_text() == MANIFEST.replace("It waits too little.", "It gives up.")


def test_a_deletion_and_a_binary_file_need_two_patches(project, old):
    (write_files(edit(project, old), {"vllm/table.bin": b"\0"}) / "vllm/b.py").unlink()
    with pytest.raises(Failure, match=r"both delete a file and hold the binary vllm/table\.bin"):
        save(project)


def test_a_patchs_own_folder_is_no_work_tree(project, old):
    with pytest.raises(Failure, match="where patches are stored"):
        edit(project, old, directory=project.root / "recipes/patches/fix")


def test_what_no_patch_can_hold_is_named(project, old, tmp_path):
    work = write_files(
        edit(project, old), {"vllm/a.py": fixed(OLD), "vllm/.tuned": "", "vllm/k.cu": "k"}
    )
    write_files(work, {"vllm/.a.py.swp": ""})
    (work / "vllm/linked").symlink_to(tmp_path / "old")
    (work / "vllm/b.py").chmod(0o755)
    said = project.cli("patch", "save", "fix").stderr
    for each in (
        "vllm/.tuned:",
        "vllm/linked:",
        "bit of vllm/b.py",
        "whole files",
        "k.cu is compiled",
    ):
        assert each in said
    assert "swp" not in said and result(project, old, path="vllm/k.cu") == "k"


def test_a_file_that_another_patch_uses_is_not_rewritten(project, old):
    replaces = hashlib.sha256(OLD.encode()).hexdigest()
    entry = {"file": "vllm/a.py", "replaces": replaces}
    project.patch("fix", {"a.py": fixed(OLD)}, files=[entry | {"from": "a.py"}])
    project.patch("other", files=[entry | {"from": "../fix/a.py"}])
    write_fix(project, old, lambda text: text + "MORE = 1\n")
    assert result(project, old).endswith("MORE = 1\n") and result(project, old, "other") == fixed(
        OLD
    )


def test_a_recipe_may_list_a_patch_before_it_is_saved(project, old):
    project.recipe(patches=["fix"])
    append(edit(project, old, target="t") / "vllm/a.py", "more = 1\n")
    assert save(project).files == ["vllm/a.py"]
    assert [each["name"] for each in project.plan().patches] == ["fix"]
