import errno
from pathlib import Path

import pytest

from tests.fixtures.registry import publish
from tests.standins.bases import PLATFORM
from tests.support import sources
from tests.support.project import NO_ENGINE, NOWHERE
from tests.support.sources import NEARBY, OLD, REWRITTEN, fixed, result, snapshot, write_fix
from vllm_images import Failure, open_project

SHARED = """\
# What our servers share.
base: {base}  # day zero
platform: {platform}
patches:
  - fix  # until it lands
  - other
env: {{FLAG: True}}
command: [serve]
"""


@pytest.fixture(scope="module")
def bases(standins):
    taken = fixed(OLD).replace("second = 2", "second = 5")
    texts = {"nearby": NEARBY, "rewritten": REWRITTEN, "fixed": fixed(OLD), "taken": taken}
    made = {
        name: sources.image(standins, text, "2.0", ["torch-3", "six-1", "new-1"])
        for name, text in texts.items()
    }
    return made | {"old": sources.image(standins, OLD, "1.0", ["torch-2", "six-1", "gone-1"])}


@pytest.fixture
def project(project, bases):
    """`a` and `b` share a base. `stays` extends `a`, and names that base for itself."""
    write_fix(project, bases["old"])
    project.edit("other", "B = 1", "B = 2", file="vllm/b.py")
    project.write("recipes/shared/s.yaml", SHARED.format(base=bases["old"], platform=PLATFORM))
    for name in "ab":
        project.write(f"recipes/{name}.yaml", "extends: shared/s.yaml\n")
    project.write("recipes/stays.yaml", f"extends: a.yaml\nbase: {bases['old']}\n")
    open_project(project.root).lock()
    open_project(project.root).render()
    return project


def bump(project, *targets, **options):
    return open_project(project.root).bump(*targets, **options)


def outcomes(bumped):
    return {each.name: each.outcome for each in bumped.patches}


def lists(project):
    plans = open_project(project.root).plans()
    return {plan.name: [each["name"] for each in plan.patches] for plan in plans}


def assert_settled(project):
    opened = open_project(project.root)
    assert opened.check().ok and not opened.render(write=False)
    assert all(plan.pin.index for plan in opened.plans())


def test_the_base_changes_where_it_is_written_and_the_patches_come_along(project, bases):
    before = snapshot(project.root)
    dry = project.cli("bump", "a", "--to", bases["nearby"], "--dry-run").stdout
    assert "dry run" in dry and snapshot(project.root) == before
    for line in ("| fix | a, b | rebased", "| torch | 2 | 3 |", "| gone | 1 | none |"):
        assert line in dry
    assert "six" not in dry

    bumped = bump(project, "a", to=bases["nearby"])
    assert (bumped.targets, outcomes(bumped)) == (
        ["a", "b"],
        {"fix": "carried", "other": "unchanged"},
    )
    written = (project.root / "recipes/shared/s.yaml").read_text()
    assert written == SHARED.format(base=bases["nearby"], platform=PLATFORM)
    assert result(project, None, target="stays") == fixed(OLD)
    assert result(project, None, target="b") == fixed(NEARBY)
    assert_settled(project)
    changed = {path for path, new in snapshot(project.root).items() if new != before.get(path)}
    assert {project.root / name for name in bumped.files} <= changed
    assert all(f"- {name}\n" in dry for name in bumped.files)
    assert bump(project, "a", to=bases["nearby"]).files == []


def test_only_leaves_the_others_on_the_old_base(project, bases):
    assert bump(project, "b", to=bases["nearby"], only=True).targets == ["b"]
    assert project.plan("a").base == bases["old"]


def test_a_conflict_changes_nothing_and_the_bump_goes_through_once_it_is_mended(project, bases):
    write_fix(project, bases["old"], lambda text: text + "END = 1\n", "later", target="a")
    project.write("recipes/b.yaml", "extends: shared/s.yaml\npatches: later\n")
    before = snapshot(project.root)
    said = project.cli("bump", "a", "--to", bases["rewritten"], code=1).stdout
    assert "vllm-images patch save fix" in said and snapshot(project.root) == before
    (project.root / ".work/fix/vllm/a.py").write_text(REWRITTEN.replace("* 2", "* 900"))
    open_project(project.root).save_patch("fix")
    assert bump(project, "a", to=bases["rewritten"]).written
    assert result(project, None, "later", target="b").endswith("size, wait\nEND = 1\n")
    assert_settled(project)


def test_a_patch_goes_when_its_last_user_has_the_fix(project, bases):
    project.commit()
    assert "still listed for stays" in bump(project, "a", to=bases["fixed"]).as_markdown()
    assert lists(project)["a"] == ["fix", "other"]
    assert "it is dropped" in bump(project, "stays", to=bases["fixed"]).as_markdown()
    assert lists(project) == {name: ["other"] for name in ("a", "b", "stays")}
    assert not (project.root / "recipes/patches/fix").exists()
    assert_settled(project)


def test_a_dropped_patch_that_git_cannot_bring_back_keeps_its_folder(project, bases):
    project.commit()
    project.write("recipes/patches/fix/notes.txt", "mine")
    bump(project, "a", "stays", to=bases["fixed"])
    assert lists(project)["a"] == ["other"]
    assert (project.root / "recipes/patches/fix/fix.diff").exists()


def test_a_fix_that_only_a_merge_can_see_is_dropped_on_request_for_its_targets_alone(
    project, bases
):
    assert "--drop fix" in bump(project, "a", to=bases["taken"]).as_markdown()
    assert outcomes(bump(project, "a", to=bases["taken"], drop=["fix"]))["fix"] == "dropped"
    assert lists(project) == {"a": ["other"], "b": ["other"], "stays": ["fix", "other"]}
    assert_settled(project)


def test_a_patch_that_only_guards_a_base_is_kept(project, bases):
    project.edit("guard", "B = 0", "B = 1", file="vllm/b.py", requires={"file": "vllm/b.py"})
    project.recipe("g", base=bases["old"], patches=["guard"])
    assert outcomes(bump(project, "g", to=bases["nearby"])) == {"guard": "unchanged"}


def test_an_old_base_that_is_gone_stops_only_a_merge(project, bases, monkeypatch):
    monkeypatch.setenv(*next(iter(NO_ENGINE.items())))
    project.recipe("lost", base=f"{NOWHERE}/base:1", patches=["fix"])
    with pytest.raises(Failure, match="--from"):
        bump(project, "lost", to=bases["nearby"])
    assert "not known" in bump(project, "lost", to=bases["fixed"], dry_run=True).as_markdown()
    assert bump(project, "lost", to=bases["nearby"], start=bases["old"]).written


def test_a_failure_at_any_point_leaves_every_file_as_it_was(project, bases, monkeypatch):
    before, write_bytes = snapshot(project.root), Path.write_bytes
    with pytest.raises(Failure):
        bump(project, "a", to="oci:/nonexistent")

    def fill_the_disk(path, content):
        if "images" in path.parts:  # after the recipes, the patch and the lock
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        bump(project, "a", to=bases["nearby"])
    assert snapshot(project.root) == before


def test_a_new_base_that_cannot_be_reached_gets_no_advice_about_a_build(project):
    said = project.cli("bump", "a", "--to", f"{NOWHERE}/base:2", env=NO_ENGINE, code=3).stderr
    assert "cannot reach" in said and "--base" not in said


def test_dropping_a_patch_deletes_nothing_that_its_folder_links_to(project, bases, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    (project.root / "recipes/patches/fix/notes.txt").symlink_to(notes)
    project.commit()
    bump(project, "a", "stays", to=bases["fixed"])
    assert lists(project)["a"] == ["other"] and notes.exists()


@pytest.mark.parametrize("how", ["bump", "lock"])
def test_two_targets_that_follow_one_tag_can_be_on_different_digests(
    project, standins, registry, how
):
    moving = f"{registry}/{project.name}:nightly"

    def point_at(version):
        publish(sources.image(standins, OLD, version), moving)

    def digests():
        return [project.plan(name).base_digest for name in "ab"]

    def move(name):
        if how == "bump":
            assert bump(project, name, to=moving, only=True).targets == [name]
        else:
            project.cli("lock", "--update", name)

    point_at("1.0")
    project.write("recipes/shared/s.yaml", SHARED.format(base=moving, platform=PLATFORM))
    project.cli("lock")
    old, lock = digests()[0], project.root / "vllm-images.lock"
    point_at("1.1")
    move("a")
    assert digests()[0] != old == digests()[1] and "\ntargets:\n  a:" in lock.read_text()
    project.cli("lock")
    assert digests()[0] != old == digests()[1] and open_project(project.root).check().ok
    move("b")
    assert digests()[0] == digests()[1] and "format: 1\n" in lock.read_text()
