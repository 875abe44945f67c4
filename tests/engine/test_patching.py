"""Patches in real images, whatever the base looks like."""

import json
import py_compile
import sys

import pytest

from tests.fixtures.bases import package
from tests.standins.bases import StandIns, editable_by_finder
from tests.standins.layouts import Item
from tests.support.parity import build_both
from tests.support.project import need, write_files
from vllm_images.runtime.patching.textdiff import file_diff

VALUE = "import vllm.a; print(vllm.a.VALUE)"


@pytest.fixture
def fix(project):
    project.edit("fix", "'old'", "'new'")
    return lambda base, **more: project.recipe(base=base, **({"patches": ["fix"]} | more))


def test_both_patches_are_reported_and_no_image_is_left(docker, builder, project, fix, small_base):
    project.edit("stale", "VALUE = 'older'", "VALUE = 2")
    fix(small_base, patches=["stale", "fix"])
    log = project.cli("build", "t", "--builder", builder, code=1).stderr
    assert "patch stale: drifted" in log and "patch fix: needed" in log and "+VALUE = 'old'" in log
    assert docker.tags(project.name) == []


def test_the_copy_that_the_vllm_command_imports_is_patched(docker, project, fix, standins):
    system = standins.system
    own = f"/opt/venv/lib/{system.version}/site-packages"
    venv = {
        "/opt/venv/pyvenv.cfg": "home = /usr/bin\ninclude-system-site-packages = true\n",
        "/opt/venv/bin/python": Item(link=system.python),
        "/usr/local/bin/vllm": standins.command("/opt/venv/bin/python"),
    }
    fix(standins.base(package(system.site), package(own) | venv))
    image, _ = build_both(docker, project)
    assert docker.run(image, "/opt/venv/bin/python", "-c", VALUE).stdout == "new\n"
    assert docker.python(image, VALUE) == "old"
    log = project.cli("build", "t", "--builder", "embedded").stderr
    assert f"vllm serves from {own}/vllm" in log and f"is not patched: {system.site}/vllm" in log


@pytest.mark.parametrize("style", ["pth", "finder"])
@pytest.mark.one_in(2)
def test_an_editable_install_is_found_from_its_checkouts_parent(
    docker, project, fix, standins, style
):
    site = standins.system.site
    pointer = (
        {f"{site}/vllm.pth": "/checkouts/vllm\n"}
        if style == "pth"
        else editable_by_finder(site, "vllm", "/checkouts/vllm/vllm")
    )
    fix(standins.base(package("/checkouts/vllm") | pointer, WorkingDir="/checkouts"))
    image, _ = build_both(docker, project)
    assert docker.run(image, "python3", "-I", "-c", VALUE).stdout == "new\n"


def test_nothing_is_imported_no_bytecode_survives_and_the_user_is_kept(
    docker, project, fix, standins, tmp_path
):
    site = f"/home/app/.local/lib/{standins.system.version}/site-packages"
    source = write_files(tmp_path, {"a.py": "VALUE = 'old'\n"}) / "a.py"
    py_compile.compile(
        source, tmp_path / "a.pyc", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
    )
    files = {
        f"{site}/vllm": Item(mode=0o750, owner=1000),
        f"{site}/vllm/__init__.py": "import os\nassert os.environ.get('DRIVER'), 'no driver'\n",
        f"{site}/vllm/a.py": Item(source, 0o640, owner=1000),
        f"{site}/vllm/__pycache__/a.{sys.implementation.cache_tag}.pyc": Item(tmp_path / "a.pyc"),
        "/home/app": Item(mode=0o750, owner=1000),
    }
    base = standins.base(files, User="app")
    with_driver = {"options": ["--env", "DRIVER=1", "--entrypoint", "python3"]}
    stale = docker.load(standins.base(files | {f"{site}/vllm/a.py": "VALUE = 'new'\n"}, User="app"))
    assert docker.run(stale, "-c", VALUE, **with_driver).stdout == "old\n"  # the trap is real
    fix(base)
    image, _ = build_both(docker, project)
    assert docker.run(image, "-c", VALUE, **with_driver).stdout == "new\n"
    assert docker.started(image)["user"] == docker.settings(image)["User"] == "app"
    assert docker.run(image, "ls", "-n", f"{site}/vllm/a.py").stdout.startswith(
        "-rw-r----- 1 1000 1000"
    )


def test_every_kind_stacks_and_a_second_build_on_the_result_changes_nothing(
    docker, project, fix, small_base
):
    removal = file_diff("vllm/b.py", b"B = 1\n", None) + file_diff(
        "vllm/a.py", b"VALUE = 'new'\n", b"VALUE = 'newer'\n"
    )
    project.patch("diff", {"f.diff": removal}, diff="f.diff")
    project.patch("files", {"c.py": "C = 3\n"}, files=[{"file": "vllm/new/c.py", "from": "c.py"}])
    project.patch("plugin", {"p.py": "def register():\n    print('registered')\n"}, plugin="p.py")
    patches = ["fix", "diff", "files", "plugin"]
    fix(small_base, patches=patches)
    image, _ = build_both(docker, project)
    code = f"{VALUE}; import vllm.new.c, os; print(os.path.exists(vllm.__path__[0] + '/b.py'))\n"
    code += "from importlib.metadata import entry_points\n"
    code += "for each in entry_points(group='vllm.general_plugins'): each.load()()"
    assert docker.python(image, code).split() == ["newer", "False", "registered"]
    fix(image, patches=patches)
    done = project.cli("build", "t")
    assert "applied 0 of 4 patches" in done.stderr and "remove the patch" not in done.stderr
    assert len(project.json("inspect", f"{project.name}:t")["patches"]) == 4


def test_a_volume_that_swallows_the_patch_fails_the_build(builder, project, fix, standins):
    site = standins.system.site
    fix(standins.base(package(site), Volumes={site: {}}))
    assert (
        f"vllm/a.py lies in the base's VOLUME {site}"
        in project.cli("build", "t", "--builder", builder, code=1).stderr
    )


def test_a_recipes_pythonpath_decides_which_copy_is_patched(docker, project, fix, standins):
    fix(
        standins.base(package(standins.system.site) | package("/overlay")),
        env={"PYTHONPATH": "/overlay"},
    )
    assert docker.python(build_both(docker, project)[0], VALUE) == "new"


def test_an_empty_pythonpath_entry_means_the_working_directory(docker, project, fix, standins):
    files = package(standins.system.site) | package("/checkouts")
    fix(standins.base(files, WorkingDir="/checkouts"), env={"PYTHONPATH": "/opt/x:"})
    assert docker.python(build_both(docker, project)[0], VALUE) == "new"


@pytest.mark.parametrize("python", ["python3.10", "python3.14"])
def test_the_runtime_works_on_the_oldest_and_newest_python(docker, project, fix, tmp_path, python):
    standins = StandIns(tmp_path, need(python))
    fix(standins.base(package(standins.system.site)))
    image, _ = build_both(docker, project)
    assert docker.python(image, VALUE) == "new"
    assert json.loads(project.cli("verify", "t", "--image", image, "--json", code=1).stdout)[
        "checks"
    ][0]["ok"]
    assert "refused" in docker.run(image, "/opt/vllm-images/health", code=1).stderr
