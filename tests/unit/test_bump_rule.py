"""All that a target's patches did stays, or is in the new base, or goes on the user's word."""

import functools
import itertools
import os
import random
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import sources
from tests.support.hub import Listener
from tests.support.project import open_workspace, write_files
from tests.support.sources import NEARBY, OLD, REWRITTEN, fixed, result, snapshot, write_fix
from vllm_images import BadInput, Failure, atomic, open_project
from vllm_images.catalog.patches import load_patch
from vllm_images.catalog.project import ProjectFiles
from vllm_images.patchwork.base import PatchStack
from vllm_images.patchwork.work_tree import WorkTree
from vllm_images.workspace import Workspace

MORE = "vllm/more.py"
MENDED = REWRITTEN.replace("* 2", "* 900")


@pytest.fixture(scope="module")
def base(standins):
    return functools.cache(functools.partial(sources.image, standins))


@pytest.fixture
def project(project, base):
    write_fix(project, base(OLD))
    project.recipe(base=base(OLD), patches=["fix"], serve=None, command=["true"])
    return project


def opened(project):
    return open_project(project.root)


def extend(project, files, target="t"):
    write_files(opened(project).edit_patch("fix", target=target), files)
    opened(project).save_patch("fix")


def has(project, path="vllm/a.py", target="t"):
    return result(project, None, path=path, target=target)


def second(project, base):
    project.recipe("u", base=base, patches=["fix"], serve=None, command=["true"])


def mend(project, text):
    (project.root / ".work/fix/vllm/a.py").write_text(text)
    return opened(project).save_patch("fix")


@pytest.mark.parametrize("upstream", [OLD, fixed(OLD)], ids=["first applies", "first landed"])
def test_an_edit_of_one_form_survives_a_move_to_the_base_of_another(project, base, upstream):
    second(project, base(OLD))
    opened(project).bump("t", to=base(NEARBY, "2.0"))
    extend(project, {MORE: "MORE = 1\n"})
    project.commit()
    (patch,) = opened(project).bump("t", to=base(upstream, "3.0")).patches
    assert patch.outcome == "carried"
    assert (has(project), has(project, MORE)) == (fixed(OLD), "MORE = 1\n")
    assert (has(project, target="u"), has(project, MORE, "u")) == (fixed(OLD), None)


@pytest.mark.parametrize("order", ["tu", "ut"])
def test_two_targets_with_different_forms_keep_both(project, base, order):
    second(project, base(OLD))
    opened(project).bump("t", to=base(NEARBY, "2.0"))
    extend(project, {MORE: "MORE = 1\n"}, order[0])
    extend(project, {"vllm/b.py": "B = 2\n"}, order[1])
    assert opened(project).bump("t", "u", to=base(OLD.replace("third = 3", "third = 0"), "3.0")).ok
    assert has(project, MORE, order[0]) == "MORE = 1\n"
    assert has(project, "vllm/b.py", order[1]) == "B = 2\n"


def test_a_mended_form_stands_only_for_the_form_that_it_was_mended_from(project, base):
    second(project, base(OLD))
    new = base(REWRITTEN, "2.0")
    assert opened(project).bump("t", to=new).has_conflict
    mend(project, MENDED)
    assert "as you saved it" in opened(project).bump("t", to=new).as_markdown()
    assert opened(project).bump("t", to=base(OLD), dry_run=True).ok
    extend(project, {"vllm/a.py": OLD.replace("60", "901")}, "u")
    assert opened(project).bump("u", to=new).has_conflict
    mend(project, MENDED)  # as the other form has it
    assert opened(project).bump("u", to=new).ok and has(project, target="u") == MENDED


def test_forms_that_were_written_by_hand_stand_for_each_other(project, base):
    one, other = (
        {"edits": {"file": "vllm/a.py", "find": find, "replace": replace}}
        for find, replace in (("wait = 60", "wait = 900"), ("size * 2", "size * 900"))
    )
    project.patch("fix", **one, forms=[other])
    assert opened(project).bump("t", to=base(REWRITTEN, "2.0")).ok and has(project) == MENDED


@pytest.mark.parametrize("upstream", [fixed(OLD), MENDED], ids=["as it is", "reworded"])
def test_a_patch_grows_only_with_its_fixed_when(project, base, upstream):
    with (project.root / "recipes/patches/fix/patch.yaml").open("a") as manifest:
        manifest.write("fixed_when: {file: vllm/a.py, contains: '900'}\n")
    bump = functools.partial(lambda **more: opened(project).bump("t", to=base(upstream), **more))
    assert bump(dry_run=True).patches[0].outcome == "fixed"
    before = snapshot(project.root)
    with pytest.raises(Failure, match=f"does not cover your edit of {MORE}"):
        extend(project, {MORE: "MORE = 1\n"})
    assert snapshot(project.root) == before
    manifest = project.root / "recipes/patches/fix/patch.yaml"
    both = "[{file: vllm/a.py, contains: '900'}, {file: vllm/more.py}]"
    manifest.write_text(re.sub("fixed_when: .*", f"fixed_when: {both}", manifest.read_text()))
    opened(project).save_patch("fix")
    project.commit()
    assert bump(dry_run=True).patches[0].outcome != "fixed"
    assert "removed by --drop" in bump(drop=["fix"]).as_markdown()
    assert project.plan().patches == [] and not (project.root / "recipes/patches/fix").exists()


def test_fixed_when_retires_a_patch_whose_fix_landed_in_another_file(project, base):
    with (project.root / "recipes/patches/fix/patch.yaml").open("a") as manifest:
        manifest.write("fixed_when: {file: vllm/b.py, contains: FIXED}\n")
    (patch,) = opened(project).bump("t", to=base(OLD, "2.0", b="FIXED = 1\n")).patches
    assert patch.outcome == "fixed" and "version of vllm/a.py is kept" in patch.details[0]


def test_drop_leaves_the_patch_to_the_targets_that_stay(project, base):
    second(project, base(OLD))
    with pytest.raises(BadInput, match="has the patch fox; did you mean fix"):
        opened(project).bump("t", to=base(NEARBY), drop=["fox"])
    (patch,) = project.json("bump", "t", "--to", base(NEARBY), "--drop", "fix")["patches"]
    assert (patch["outcome"], patch["listed_by"]) == ("dropped", ["u"])


@pytest.mark.parametrize("saves", [True, False])
def test_taking_upstreams_side_of_every_conflict_retires_the_patch(project, base, saves):
    new = base(MENDED, "2.0")
    assert opened(project).bump("t", to=new).has_conflict
    assert opened(project).bump("t", to=new).has_conflict
    (project.root / ".work/fix/vllm/a.py").write_text(MENDED)
    if saves:
        assert "`bump --drop fix`" in project.cli("patch", "save", "fix").stderr
    assert opened(project).bump("t", to=new).patches[0].outcome == "dropped"
    assert project.plan().patches == []


def test_an_edit_that_is_saved_after_a_bump_comes_along(project, base):
    write_files(opened(project).edit_patch("fix"), {MORE: "MORE = 1\n"})
    opened(project).bump("t", to=base(NEARBY, "2.0"))
    opened(project).save_patch("fix")
    assert (has(project), has(project, MORE)) == (fixed(NEARBY), "MORE = 1\n")


@pytest.mark.parametrize("upstream", [NEARBY, fixed(OLD)], ids=["a conflict", "retired"])
def test_one_that_cannot_is_refused_and_stays_as_it_is(project, base, upstream):
    work, edited = opened(project).edit_patch("fix"), fixed(OLD).replace("first = 1", "first = 5")
    write_files(work, {"vllm/a.py": edited})
    opened(project).bump("t", to=base(upstream, "2.0"))
    before = snapshot(project.root)
    with pytest.raises(Failure, match=r"t is now on .* would lack this edit"):
        opened(project).save_patch("fix")
    assert snapshot(project.root) == before and (work / "vllm/a.py").read_text() == edited


@pytest.mark.parametrize(
    "user",
    [
        {"patches/other/patch.yaml": "description: D.\ndiff: ../fix/fix.diff\n"},
        {"shared/later.yaml": "patches: [fix]\n"},
        {"u.yaml": "extends: t.yaml\nfiles: {/opt/fix.diff: patches/fix/fix.diff}\n"},
        {"u.yaml": "extends: t.yaml\nfiles: {/opt/patches: patches}\n"},
    ],
)
def test_a_retired_patchs_folder_stays_while_anything_uses_it(project, base, user):
    write_files(project.root / "recipes", user)
    project.commit()
    assert opened(project).bump("t", to=base(fixed(OLD))).ok and project.plan().patches == []
    assert (project.root / "recipes/patches/fix/fix.diff").exists()


def test_with_the_old_base_gone_nothing_is_taken_on_trust(project, base, tmp_path):
    opened(project).rebase_patch("fix", start=base(OLD), onto=base(NEARBY, "2.0"))
    project.recipe(base=f"oci:{tmp_path}/gone", patches=["fix"], serve=None, command=["true"])
    (patch,) = opened(project).bump("t", to=base(fixed(OLD))).patches
    assert (patch.outcome, patch.listed_by) == ("unchecked", ["t"]) and "--from" in patch.details[0]


def test_the_report_starts_with_the_defaults_and_folds_the_rest(project, base):
    def with_variables(version, **defaults):
        rows = (f"'VLLM_{k}': lambda: os.getenv('VLLM_{k}', '{v}')," for k, v in defaults.items())
        return base(OLD, version, envs=f"import os\ntable = {{{' '.join(rows)}}}\n")

    old = with_variables("1.0", A=1, AITER=0, AITER_BMM=1, SAME=1, OLD_WAIT_S=1)
    new = with_variables("2.0", A=0, AITER=1, AITER_BMM=0, SAME="True", OLD_WAIT_MS=1)
    project.recipe(base=old, patches=["fix"], env={"VLLM_AITER": "1"}, serve=None, command=["true"])
    bumped = opened(project).bump("t", to=new, dry_run=True)
    assert [each.name for each in bumped.defaults] == ["VLLM_AITER_BMM", "VLLM_A"]
    shown = re.sub(r"(?s)<details>.*?</details>", "", bumped.as_markdown())
    assert re.findall("### (.*)", shown)[0] == "Changed defaults"
    assert "| fix |" not in shown and "recipes/t.yaml" not in shown


# Interruptions


def killed_at(count, operation, number=signal.SIGKILL):
    """Run it in a process that gets a signal before one of its writes. Tell whether it did."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] != 0
    try:
        writes = itertools.count()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

        def hook(real):
            def write(path, *others, **options):
                is_ours = "project" in Path(path).parts and os.path.exists(path)
                if is_ours and "runtime" not in Path(path).parts and next(writes) == count:
                    os.kill(os.getpid(), number)
                return real(path, *others, **options)

            return write

        os.replace, os.unlink = hook(os.replace), hook(os.unlink)
        operation()
    finally:
        os._exit(0)


@pytest.fixture
def eventful(project, base):
    """Its bump carries one patch, deletes another, and changes the lock and images/."""
    project.edit("gone", "B = 1", "B = 2", file="vllm/b.py")
    project.recipe(base=base(OLD), patches=["fix", "gone"], serve=None, command=["true"])
    opened(project).lock()
    opened(project).render()
    project.commit()
    new = base(NEARBY, "2.0", b="B = 2\n")
    return lambda: opened(project).bump("t", to=new)


@pytest.mark.slow
def test_a_kill_between_any_two_writes_leaves_a_sound_project(project, eventful):
    before = snapshot(project.root)
    for count in itertools.count():
        if not killed_at(count, eventful):
            break
        plan = Workspace(ProjectFiles(project.root)).plan("t")  # with nothing undone
        assert plan.pin
        for manifest in project.root.glob("recipes/patches/*/patch.yaml"):
            load_patch(manifest, project.root)
        opened(project)
        left = {k: v for k, v in snapshot(project.root).items() if k.suffix != atomic.PARTIAL}
        assert left == before
    assert count > 8 and has(project) == fixed(NEARBY)


def test_an_undo_spares_a_file_that_was_edited_since(project, eventful):
    assert killed_at(5, eventful)
    project.write("recipes/t.yaml", "# mine\n")
    opened(project)
    assert (project.root / "recipes/t.yaml").read_text() == "# mine\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_the_last_write(project, eventful, number):
    killed_at(2, eventful, number)
    assert has(project) == fixed(NEARBY) and not opened(project).render(write=False)


# Any sequence

SLOTS = range(4)
_ADVICE = r"--from (\S+) --onto (\S+) --target (\w+)"
_CONFLICT = re.compile(r"(?ms)^<{7} .*?\n(.*?)^\|{7} .*?^={7}\n(.*?)^>{7} .*?\n")


def module(states):
    """Each function is as at first, or has a new neighbour, or is rewritten, or has its fix."""
    values = {"rewritten": "'other'", "taken": "'mark{n}'"}
    return "\n\n".join(
        f"def f{n}():\n    a{n} = {state if isinstance(state, int) else 0}\n    b{n} = 0\n"
        f"    value{n} = {values.get(state, repr('old')).format(n=n)}\n    return value{n}\n"
        for n, state in enumerate(states)
    )


class Team:
    """It does random things to one patch that three targets share."""

    def __init__(self, project, base, chance):
        self.project, self.chance, self.given_up = project, chance, set()
        states = [[0] * len(SLOTS)]
        states += [
            chance.choices([0, 1, 2, "rewritten", "taken"], [4, 3, 1, 1, 1], k=4) for _ in "123"
        ]
        self.bases = [base(module(each), f"{n}.0") for n, each in enumerate(states, 1)]
        shutil.rmtree(project.root / "recipes/patches")
        shutil.rmtree(project.root / ".work")
        write_fix(project, self.bases[0], lambda text: self.marked(text, 0))
        for name in "tuv":
            project.recipe(name, base=self.bases[0], patches="fix", serve=None, command=["true"])
        project.commit()

    def marked(self, text, n):
        return re.sub(f"value{n} = .*", f"value{n} = 'mark{n}'", text)

    def marks(self):
        """Return the marks in each target's image, and those that its patch puts there."""
        found = {}
        for each in (workspace := open_workspace(self.project.root)).plans():
            patch_base = sources.open_patch_base(workspace, PatchStack.of(each), "fix", None, ())
            assert not (patch_base.verdict and patch_base.verdict.failed), patch_base.verdict.detail
            changes = patch_base.verdict.changes if patch_base.verdict else {}
            own = {"vllm/a.py": patch_base.tree.read("vllm/a.py")}
            had, has = (
                set(re.findall(rb"mark\d", b"".join(e.values()))) for e in (own, own | changes)
            )
            found[each.name] = has, has - had
        return found

    def edit(self):
        work, n = (
            opened(self.project).edit_patch("fix", target=self.chance.choice("tuv")),
            self.chance.randrange(6),
        )
        file = work / ("vllm/a.py" if n in SLOTS else f"vllm/m{n}.py")
        file.write_text(self.marked(file.read_text(), n) if n in SLOTS else f"M = 'mark{n}'\n")
        if self.chance.random() < 0.2:
            self.bump(mends=False)
        opened(self.project).save_patch("fix")
        source = WorkTree(work).origin.source
        for each in opened(self.project).check().results:  # an only form may now fit fewer bases
            if not each.ok:
                done = opened(self.project).rebase_patch(
                    "fix", start=source, onto=each.plan.base, directory=work.with_name("other")
                )
                if done.directory:
                    self.mend(done.directory)

    def rebase(self):
        target, onto = self.chance.choice("tuv"), self.chance.choice(self.bases)
        opened(self.project).rebase_patch("fix", target=target, onto=onto)

    def prune(self):
        opened(self.project).prune_patch("fix")

    def bump(self, mends=True):
        targets, to = (
            self.chance.sample("tuv", self.chance.randint(1, 2)),
            self.chance.choice(self.bases),
        )
        before = self.marks()

        def run():
            return opened(self.project).bump(*targets, to=to)

        if self.chance.random() < 0.2 and killed_at(self.chance.randrange(6), run):
            assert self.marks() == before or not mends
            shutil.rmtree(self.project.root / ".work", ignore_errors=True) if mends else None
        for _ in range(4):
            if not (bumped := run()).has_conflict or not mends:
                break
            self.mend(self.project.root / ".work/fix")
        else:
            pytest.fail(f"a mended conflict comes back:\n{bumped.as_markdown()}")
        for name, (now, _) in self.marks().items():
            if lost := before[name][1] - now:
                assert lost <= self.given_up and re.search(
                    "as you saved it|removed by --drop", bumped.as_markdown()
                )
        self.has_bumped = True

    def mend(self, work):
        def choose(conflict):
            # With no side of the patch's, the conflict only asks about a line of upstream's.
            if self.chance.random() < 0.7 and conflict[2]:
                return conflict[2]
            self.given_up.update(re.findall(rb"mark\d", conflict[2].encode()))
            return conflict[1]

        file = work / "vllm/a.py"
        file.write_text(_CONFLICT.sub(choose, file.read_text()))
        listener = Listener()
        open_project(self.project.root, reporter=listener).save_patch(
            "fix", directory=work, force=True
        )
        # Another target may use the form that was mended. Do as the warning says.
        for start, onto, target in re.findall(_ADVICE, "\n".join(listener.said)):
            done = opened(self.project).rebase_patch(
                "fix",
                start=start,
                onto=onto,
                target=target,
                directory=work.with_name(f"{work.name}-{target}"),
            )
            if done.directory:
                self.mend(done.directory)


@pytest.mark.one_in(20)
@pytest.mark.parametrize("seed", range(40))
def test_no_sequence_of_commands_loses_a_change(project, base, seed):
    team = Team(project, base, random.Random(seed))
    steps = [team.edit, team.bump, team.rebase, team.prune]
    for step in team.chance.choices(steps, [4, 5, 1, 1], k=10):
        before, team.has_bumped = team.marks(), False
        # A bump must get through. Any other refusal may stop the team, but must cost it nothing.
        with suppress(*() if step == team.bump else [Failure]):
            step()
        for name, (now, _) in team.marks().items():
            assert before[name][1] - now <= (team.given_up if team.has_bumped else set())
        shutil.rmtree(project.root / ".work", ignore_errors=True)
