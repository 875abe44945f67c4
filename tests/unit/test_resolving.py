"""What a patch adds must resolve in the patched tree."""

import json

import pytest

from tests.releases.test_index import wheel_of
from tests.support.project import NO_ENGINE, write_files
from vllm_images.cache import Cache
from vllm_images.check.patches import flaws
from vllm_images.check.patches.findings import new_findings
from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.patches.stack import recorded_errors
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.patching.tree import Overlay
from vllm_images.sources.wheel import Wheel

ENVS = """\
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    VLLM_OLD: int = 0
    VLLM_DECLARED: int = 0
environment_variables = {"VLLM_OLD": lambda: 0}
def __getattr__(name): return environment_variables[name]()
"""
VLLM = {
    "vllm/__init__.py": "# Only a comment.\n",
    "vllm/a.py": "VALUE = 'old'\n",
    "vllm/b.py": "B = 1\ndef f():\n    global LATE\n    LATE = 1\n",
    "vllm/envs.py": ENVS,
    "vllm/lazy.py": "def __getattr__(name): ...\n",
    "vllm/starred.py": "from torch import *\n",
    "vllm/made.py": "globals().update(X=1)\n",
    "vllm/newer.py": "this is not Python yet\n",
    "vllm/spin.abi3.so": "",
    "vllm/folder/inner.py": "",
    "vllm/stale.py": "from vllm.b import Gone\nprint(nowhere)\n",
}


def tree_of(files):
    return Wheel(files, lambda name: files[name].encode())


def found(changes, reader=None):
    changes = {path: text and text.encode() for path, text in changes.items()}
    before = tree_of(VLLM)
    return [str(each) for each in new_findings(before, Overlay(before, changes), changes, reader)]


@pytest.mark.parametrize(
    ("code", "finding"),
    [
        ("import vllm.gone", "1: there is no module vllm.gone"),
        ("from vllm.gone.deeper import x\nx.y", "1: there is no module vllm.gone.deeper"),
        ("from vllm import gone", "1: vllm has no gone"),
        ("from .b import (\n    B,\n    C,\n)", "3: vllm.b has no C"),
        ("from vllm.folder import outer", "1: vllm.folder has no outer"),
        ("def f():\n    from vllm.b import C", "2: vllm.b has no C"),
        ("try:\n    from vllm.b import C\nexcept KeyError:\n    pass", "2: vllm.b has no C"),
        ("import vllm.b\nvllm.b.C()", "2: vllm.b has no C"),
        ("from vllm import envs\nif envs.VLLM_NEW: pass", "2: vllm.envs has no VLLM_NEW"),
        ("import vllm.envs as e\nif e.VLLM_OLD: e.VLLM_NEW", "2: vllm.envs has no VLLM_NEW"),
        ("import vllm.envs as e\ne.VLLM_DECLARED", "2: vllm.envs has no VLLM_DECLARED"),
        ("def f():\n    logger.info('x')", "2: the name logger is not defined"),
    ],
)
def test_what_cannot_resolve_is_named_with_its_line(code, finding):
    assert found({"vllm/a.py": code}) == [f"vllm/a.py:{finding}"]


@pytest.mark.parametrize(
    "code",
    [
        "import torch.gone\nfrom vllm_ascend import gone",
        "from vllm import b, folder, spin, _rocm_C\nfrom vllm.folder import inner\nb.__file__",
        "from vllm.b import LATE",
        "from vllm.lazy import X\nfrom vllm.starred import Y\nfrom vllm.made import Z",
        "from vllm.newer import X\nfrom vllm.spin import Y",
        "try:\n    from vllm import gone\nexcept ImportError:\n    from vllm import other\ngone.x",
        "from contextlib import suppress\nwith suppress(ImportError):\n    import vllm.gone",
        "import os\nif os.name:\n    import vllm.gone",
        "from vllm import envs\nx = hasattr(envs, 'VLLM_NEW') and envs.VLLM_NEW",
        "from vllm import b\nb.NEW = 1\nb.NEW",
        "from vllm import b\ndef f(b):\n    b.anything",
        "from vllm import b\nif b.f().version > 1:\n    b.NEW",
        "from __future__ import annotations\nfrom vllm import b\ndef f(x: b.T, y: U): ...",
        "def f(x: 'batch'): ...\nlater  # noqa: F821",
        "SEED: int\ndef f():\n    global SEED\n    SEED = 1\ndef g():\n    return SEED",
    ],
)
def test_what_may_resolve_or_is_guarded_passes(code):
    assert found({"vllm/a.py": code}) == []


def test_no_patch_is_blamed_for_what_the_file_had_even_under_another_name():
    stale = VLLM["vllm/stale.py"]
    assert found({"vllm/stale.py": f"x = 1\n{stale}"}) == []
    assert found({"vllm/stale.py": None, "vllm/moved.py": stale}) == []
    assert len(found({"vllm/stale.py": f"{stale}import vllm.gone"})) == 1


def test_a_change_sees_the_files_that_it_adds_and_deletes():
    assert found({"vllm/a.py": "from vllm.new.x import X", "vllm/new/x.py": "X = 1"}) == []
    assert found({"vllm/a.py": "import vllm.b", "vllm/b.py": None}) == [
        "vllm/a.py:1: there is no module vllm.b"
    ]


def test_json_and_chat_templates_must_parse():
    chat = "{% for m in x %}{%- generation %}a{% endgeneration -%}{% break %}{% endfor %}"
    assert found({"vllm/a.json": "{}", "vllm/a.jinja": chat}) == []
    bad = found({"vllm/a.json": '{\n"a": }', "vllm/b.jinja": "{% if x %}", "vllm/c.j2": "{{ x"})
    assert [each.split(": ")[:2] for each in bad] == [
        ["vllm/a.json:2", "not JSON"],
        ["vllm/b.jinja:1", "not a Jinja template"],
        ["vllm/c.j2:1", "not a Jinja template"],
    ]


def test_a_file_that_was_read_before_is_not_parsed_again(tmp_path, monkeypatch):
    reader = CachedReader(cache=Cache(tmp_path, 1 << 20))
    first = found({"vllm/a.py": "nowhere"}, reader)
    monkeypatch.delattr(flaws, "ast")
    assert found({"vllm/a.py": "nowhere"}, reader) == first != []


def test_a_record_shows_which_patch_of_a_finished_image_added_a_fault():
    old = VLLM["vllm/stale.py"] + "\n" * 9 + "end = 1"
    texts = [old, f"import vllm.gone\n{old}0\n", f"import vllm.gone\n{old}0\nx = 1\n"]
    entries = [
        {"name": name, "files": ["vllm/stale.py"], "diff": file_diff("vllm/stale.py", *pair)}
        for name, *pair in zip("pq", *(map(str.encode, texts[at:]) for at in (0, 1)), strict=False)
    ]
    (error,) = recorded_errors(entries, tree_of(VLLM | {"vllm/stale.py": texts[2]}), CachedReader())
    assert (error.name, error.detail) == ("p", "vllm/stale.py:1: there is no module vllm.gone")


def patches(project, code):
    write_files(project.root, {"vllm.whl": wheel_of(VLLM)})
    (result,) = project.json("check", "--against", "vllm.whl", code=code)["results"]
    return [(each["state"], each.get("detail")) for each in result["patches"]]


def test_a_later_patch_may_supply_a_name_and_only_the_one_at_fault_is_an_error(project):
    project.edit("uses", "VALUE = 'old'", "from vllm.b import C as VALUE")
    project.edit("beside", "as VALUE", "as VALUE  # kept")
    project.edit("supplies", "B = 1", "B = C = 1", file="vllm/b.py")
    project.recipe(patches=["uses", "beside"])
    assert patches(project, 1) == [("error", "vllm/a.py:1: vllm.b has no C"), ("needed", None)]
    project.recipe(patches=["uses", "beside", "supplies"])
    assert patches(project, 0) == [("needed", None)] * 3
    project.edit("supplies", "B = 22", "B = C = 22", file="vllm/b.py")
    assert [state for state, _ in patches(project, 1)] == ["unchecked", "needed", "drifted"]


def test_install_may_supply_a_module_but_not_an_undefined_name(project):
    project.edit("imports", "VALUE = 'old'", "import vllm.extra")
    project.edit("slips", "B = 1", "B = onee", file="vllm/b.py")
    project.recipe(patches=["imports", "slips"], install=["extra==1"])
    (imports, slips) = patches(project, 1)
    assert imports[0] == "unchecked" and "may be fixed by `install`" in imports[1]
    assert slips == ("error", "vllm/b.py:1: the name onee is not defined")


def test_a_plugin_patch_is_read_as_an_added_file(project):
    code = "def register():\n    from vllm.b import Gone\n"
    project.patch("p", {"p.py": code}, plugin="p.py")
    project.recipe(patches="p")
    ((state, detail),) = patches(project, 1)
    assert state == "error" and detail.endswith("/plugin.py:2: vllm.b has no Gone")


def test_a_build_refuses_it_whatever_is_waived(project, small_base):
    project.edit("p", "VALUE = 'old'", "from vllm.b import C")
    project.recipe(base=small_base, patches="p")
    options = ["--output", "t.tar", "--skip-serve-check"]
    said = project.cli("build", "t", *options, env=NO_ENGINE, code=1).stderr
    assert "vllm/a.py:1: vllm.b has no C" in said
    assert not (project.root / "t.tar").exists()


PLUGIN = {
    "vllm_x-1.dist-info/entry_points.txt": "[vllm.platform_plugins]\nx = vllm_x:register\n",
    "vllm_x/__init__.py": "def register():\n    return 'vllm_x.platform.XPlatform'\n",
    "vllm_x/platform.py": "WORKERS = ['vllm_x.one.OneWorker', 'vllm_x.two.TwoWorker']\n",
    "vllm_x/one.py": "from . import shared\n",
    "vllm_x/two.py": "from vllm_x import shared\n",
    "vllm_x/shared.py": "from vllm.b import B\n",
    "vllm_x/unused.py": "import vllm.long_gone\n",
}


@pytest.mark.parametrize(
    ("changed", "severities"),
    [
        ({}, []),
        ({"vllm_x/shared.py": "from vllm.b import C"}, ["error"]),
        ({"vllm_x/one.py": "from vllm.b import C"}, ["warning"]),
        ({"vllm_x/shared.py": "def f():\n    import vllm.gone"}, ["warning"]),
    ],
)
def test_a_plugin_package_is_an_error_only_if_it_cannot_start(project, changed, severities):
    project.recipe()
    write_files(project.root, {"vllm.whl": wheel_of(VLLM), "x.whl": wheel_of(PLUGIN | changed)})
    done = project.cli("check", "--against", "vllm.whl", "--with", "x.whl", "--json", code=None)
    problems = json.loads(done.stdout)["results"][0]["problems"]
    assert [each["severity"] for each in problems if each["subject"] == "vllm_x"] == severities


def test_a_plugin_in_an_image_is_judged_also_under_a_locks_index(project, standins):
    site = standins.system.site
    plugin = PLUGIN | {"vllm_x/shared.py": "import vllm.gone"}
    layers = ({f"{site}/{path}": text for path, text in each.items()} for each in (VLLM, plugin))
    project.recipe(base=standins.base(*layers))
    (unlocked,) = project.json("check", code=1)["results"]
    assert "2 modules that it imports are gone: vllm.gone, vllm.long_gone" in str(unlocked)
    project.cli("lock")
    assert project.json("check", code=1)["results"] == [unlocked]
