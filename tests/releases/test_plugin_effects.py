"""A plugin costs only the errors that it can lift, and none of them vanishes."""

import pytest

from tests.releases.test_chips import problems
from tests.standins import wheels
from tests.standins.layouts import tree
from tests.support.project import write_files

VLLM = "0.36.0"
MLA = ("mi355x", "ds", {"attention-backend": "TRITON_ATTN"})
HEADS = ("mi300x", "llama", {"tensor-parallel-size": 6})
IMPORT = "from vllm.config import ModelConfig\n"
RULE = "verify_with_parallel_config"
LIFT = f"{IMPORT}ModelConfig.{RULE} = lambda *_: None\n"
NOTHING = "def register(): pass\n"
WRAP = """
import os
def install():
    from vllm.engine.arg_utils import EngineArgs as Args
    original = Args.create_engine_config
    def wrapped(self, *args, **kwargs):
        if os.environ.get("ONE_RANK"):
            self.tensor_parallel_size = 1
        return original(self, *args, **kwargs)
    Args.create_engine_config = wrapped
"""


def plugin(folder, main, entry="ext.main:register", **others):
    files = {
        f"ext/{name}.py": text for name, text in {"__init__": "", "main": main, **others}.items()
    }
    files["ext-1.dist-info/entry_points.txt"] = f"[vllm.general_plugins]\next = {entry}\n"
    return write_files(folder / "plugin", files)


def severities(project, set_up, *plugins, **recipe):
    found = problems(project, *set_up, [wheels.source("vllm", VLLM), *plugins], **recipe)
    return [each.split()[0] for each in found if each.split()[1][2:] in set_up[2]]


@pytest.mark.parametrize(
    "package", [("amd-quark", "0.12.post1"), ("amd-quark", "0.13"), ("b12x", "1.5.1")]
)
@pytest.mark.one_in(3)
def test_a_real_plugin_lifts_no_error_that_it_cannot_affect(project, package):
    beside = wheels.source(*package)
    unknown = ("mi300x", "llama", {"swap-space": 4, "reasoning-parser": "nosuch"})
    assert severities(project, MLA, beside) == severities(project, HEADS, beside) == ["error"]
    assert severities(project, unknown, beside) == ["error", "error"]


def test_quarks_wrapper_counts_only_for_online_quantisation(project):
    quark, args = wheels.source("amd-quark", "0.12.post1"), {"tensor-parallel-size": 6}
    online = args | {"additional-config": {"online_quant_config": {"global_quant_config": "mxfp4"}}}
    assert severities(project, ("mi300x", "llama", online), quark)[0] in ("error", "warning")
    assert severities(project, ("mi300x", "llama", {"quantization": "quark_online"}), quark) == [
        "unchecked"
    ]


@pytest.mark.parametrize(
    ("main", "others"),
    [
        (LIFT + NOTHING, {}),
        ("def register():\n    from . import late\n", {"late": LIFT}),
        ("import importlib\ndef register(): importlib.import_module('ext.late')", {"late": LIFT}),
        ("import importlib\ndef register(): importlib.import_module(name())", {"late": LIFT}),
        (f"{IMPORT}def register():\n    ModelConfig.{RULE} = lambda *_: None\n", {}),
        (
            f"{IMPORT}from .tools import put\ndef register(): put(ModelConfig, '{RULE}')\n",
            {"tools": "def put(owner, name): setattr(owner, name, print)\n"},
        ),
        (
            f"from .names import Config\ndef register():\n    Config.{RULE} = print\n",
            {"names": "from vllm.config import ModelConfig as Config\n"},
        ),
        (
            "import sys\ndef register():\n"
            f"    sys.modules['vllm.config'].ModelConfig.{RULE} = print\n",
            {},
        ),
        (f"{IMPORT}def register():\n    for n in names(): setattr(ModelConfig, n, print)\n", {}),
        ("def register(:\n", {}),
    ],
)
@pytest.mark.one_in(2)
def test_an_error_that_a_plugin_may_lift_is_still_reported(project, tmp_path, main, others):
    found = severities(project, HEADS, plugin(tmp_path, main, **others))
    assert found in (["warning"], ["unchecked"])


@pytest.mark.parametrize(
    ("main", "others"),
    [
        (NOTHING, {"unused": LIFT}),
        (NOTHING + "def unused():\n    from . import late\n", {"late": LIFT}),
        (f"{IMPORT}def register(): pass\ndef f(layer): layer.{RULE} = layer.config = 1\n", {}),
        (f"{IMPORT}def register():\n    ModelConfig.verify_nothing = print\n", {}),
    ],
)
@pytest.mark.one_in(2)
def test_code_that_does_not_run_or_changes_no_rule_costs_nothing(project, tmp_path, main, others):
    assert severities(project, HEADS, plugin(tmp_path, main, **others)) == ["error"]


def test_a_wrapper_is_followed_with_the_recipes_own_settings(project, tmp_path):
    beside = plugin(tmp_path, "from .wrap import install\ndef register(): install()\n", wrap=WRAP)
    assert severities(project, HEADS, beside) == ["error"]
    assert severities(project, HEADS, beside, env={"ONE_RANK": 1}) == ["warning"]
    assert severities(project, HEADS, beside, env={"ONE_RANK": 1, "VLLM_PLUGINS": "x"}) == ["error"]


def test_a_back_end_that_a_plugin_overrides_is_never_ok(project, tmp_path):
    main = "from vllm.v1.attention.backends.registry import *\n"
    main += "def register(): register_backend(AttentionBackendEnum.TRITON_ATTN, 'ext.Mine')\n"
    found = severities(project, MLA, plugin(tmp_path, main))
    assert "warning" in found and "error" not in found


def test_an_unknown_name_is_an_error_unless_a_plugin_has_it(project, tmp_path):
    beside = plugin(tmp_path, "def register(): add('--swap-space', 'mine', 'VLLM_MINE')\n")
    named = ("mi300x", "llama", {"swap-space": 4, "reasoning-parser": "mine"})
    assert severities(project, named, beside) == ["unchecked", "unchecked"]
    other = ("mi300x", "llama", {"swap": 4, "reasoning-parser": "yours"})
    assert severities(project, other, beside) == ["error", "error"]
    sources = [wheels.source("vllm", VLLM), beside]
    assert problems(project, "mi300x", "llama", {}, sources, env={"VLLM_MINE": 1}) == []


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"ext.py": NOTHING}, "error"),
        ({"ext.py": LIFT + NOTHING}, "warning"),
        ({"ext.so": ""}, "unchecked"),
    ],
)
@pytest.mark.one_in(3)
def test_a_plugin_of_one_file_is_read_in_an_image_and_under_a_lock(
    project, standins, files, expected
):
    site = standins.system.site
    files = files | {"ext-1.dist-info/entry_points.txt": "[vllm.general_plugins]\ne = ext:register"}
    base = standins.base(
        tree(wheels.source("vllm", VLLM), site), {f"{site}/{k}": v for k, v in files.items()}
    )
    (found,) = problems(project, *HEADS, base=base)
    project.cli("lock")
    assert found.startswith(expected) and problems(project, *HEADS, base=base) == [found]
