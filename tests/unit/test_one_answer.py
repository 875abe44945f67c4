"""`check`, `patch rebase` and `bump` agree on whether a base has a fix, and on whether it fits."""

import functools

import pytest

from tests.support import sources
from tests.support.project import write_files
from tests.support.sources import NEARBY, OLD, fixed, result, write_fix
from vllm_images import open_project

METHOD = "class {}:\n    def supports_eagle(self):\n        return {}\n"
FIELD = "class {}:\n    supports_eagle = {}\n"
FILLER = "".join(f"line{n} = {n}\n" for n in range(8))
ENTRIES = "".join(f"    'key{n}': load,\n" for n in range(8))


@pytest.fixture(scope="module")
def base(standins):
    return functools.cache(functools.partial(sources.image, standins))


def answers(project, old, new):
    """Return what `check` says of the new base, and the bump, with which a rebase must agree."""
    project.recipe(base=old, patches=["fix"], serve=None, command=["true"])
    state = result(project, new)
    (patch,) = open_project(project.root).bump("t", to=new, dry_run=True).patches
    assert open_project(project.root).rebase_patch("fix", onto=new).outcome == patch.outcome
    assert (state == "present") == (patch.outcome == "fixed")
    return patch


TWIN = OLD.removeprefix("import os\n").replace("limit", "other")


@pytest.mark.parametrize(
    ("old", "upstream", "outcome"),
    [
        (OLD, fixed(NEARBY), "fixed"),
        (OLD, "# moved\n" + fixed(OLD).replace("fourth = 4", "fourth = 5"), "fixed"),
        (OLD, fixed(OLD).replace("second = 2", "second = 5"), "conflict"),
        (OLD, NEARBY + fixed(TWIN), "carried"),
    ],
    ids=["a change above", "a change below", "a change next to it", "only a twin has it"],
)
def test_a_fix_that_landed_among_other_changes(project, base, old, upstream, outcome):
    write_fix(project, base(old))
    patch = answers(project, base(old), base(upstream, "2.0"))
    assert patch.outcome == outcome
    assert ("--drop fix" in " ".join(patch.details)) == (outcome == "conflict")


def test_a_twin_in_another_class_casts_no_doubt(project, base):
    body = "".join(f"    field{n} = {n}\n" for n in range(9))
    old = f"class A:\n{body}\n\nclass B:\n{body}"
    write_fix(project, base(old), change := lambda text: text.replace("5 = 5", "5 = 50", 1))
    assert answers(project, base(old), base("# new\n" + change(old), "2.0")).outcome == "fixed"


def test_a_new_file_that_landed_with_one_line_changed_is_a_conflict_of_that_line(project, base):
    text = "".join(f"value{n} = {n}\n" for n in range(300))
    write_files(
        open_project(project.root).edit_patch("fix", against=base(OLD)), {"vllm/n.py": text}
    )
    open_project(project.root).save_patch("fix")
    new = base(OLD, "2.0", n=text.replace("value7 = 7\n", "value7 = 8\n"))
    assert "--drop fix" in " ".join(answers(project, base(OLD), new).details)
    assert len((project.root / ".work/fix/vllm/n.py").read_text().splitlines()) == 300 + 5


@pytest.mark.parametrize("shape", [METHOD, FIELD])
def test_a_swap_of_two_classes_is_no_fix(project, base, shape):
    def module(*classes):
        return "\n\n".join(shape.format(*each) for each in classes)

    old = base(module(("Rocm", False), ("Cuda", True)))
    write_fix(project, old, lambda text: text.replace("False", "True"))
    new = base(module(("Cuda", True), ("Rocm", False)), "2.0")
    assert answers(project, old, new).outcome != "fixed"
    assert result(project, new) in ("drifted", module(("Cuda", True), ("Rocm", True)))


@pytest.mark.parametrize(
    ("frame", "ours", "theirs"),
    [
        (
            f"load = 1\nT = {{{{\n{{}}{ENTRIES}{{}}}}}}\n",
            "    'new': load,\n",
            "    'new': None,\n",
        ),
        (f"{{}}{FILLER}{{}}", "def f():\n    return 1\n", "def f():\n    return 2\n"),
        (f"{{}}{FILLER}{{}}", "print('once')\n", "print('once')\n"),
        (f"{{}}{FILLER}{{}}", "line7 = 1\n", "line7 = 2\n"),
    ],
    ids=["key", "function", "statement", "variable"],
)
def test_a_patch_that_upstream_repeats_further_down_does_not_fit(
    project, base, frame, ours, theirs
):
    old, new = base(frame.format("", "")), base(frame.format("", theirs), "2.0")
    write_fix(project, old, lambda _: frame.format(ours, ""))
    assert answers(project, old, new).outcome == "conflict"
    (project.root / ".work/fix/vllm/a.py").write_text(frame.format("", ours.replace("once", "2")))
    open_project(project.root).save_patch("fix")
    assert open_project(project.root).bump("t", to=new).ok
    assert result(project, new) == frame.format("", ours.replace("once", "2"))
