import functools
import re

import pytest

from tests.standins import wheels
from tests.support.project import write_files
from vllm_images.check.flags import defaults
from vllm_images.check.python.outline import make_outline
from vllm_images.check.result import judge_plan
from vllm_images.check.server import CheckContext
from vllm_images.sources.directory import open_directory

outliner = functools.cache(make_outline)


def problems(project, args=None, speculative=None, folder=None, **recipe):
    project.recipe(
        serve={"model": "m", "args": args or {}, "speculative": speculative or {}}, **recipe
    )
    source = open_directory("source", folder or wheels.source("vllm", "0.30.0"))
    return [
        " ".join(each[:3])
        for each in judge_plan(project.plan(), source, CheckContext(outliner)).problems
    ]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (
            {"max-model-length": 1},
            "error --max-model-length no such flag; did you mean --max-model-len?",
        ),
        ({"tp": 2}, "did you mean -tp, which is --tensor-parallel-size?"),
        ({"max-model": 1}, "warning --max-model this vLLM accepts it only as an abbreviation"),
        ({"disable-log-stats": False}, "there is no --no-disable-log-stats; use `null`"),
        ({"enforce-eager": "yes"}, "error --enforce-eager takes no value"),
        ({"max-model-len": True}, "needs a value"),
        ({"tensor-parallel-size": "eight"}, "takes a whole number"),
        ({"kv-cache-dtype": "fp8_e4m4"}, "did you mean fp8_e4m3?"),
        ({"attention-backend": "TRITON_ATN"}, "did you mean TRITON_ATTN?"),
        ({"compilation-config": {"cudagraph_mod": "FULL"}}, "did you mean cudagraph_mode?"),
        (
            {"compilation-config": {"pass_config": {"nope": 1}}},
            "error --compilation-config.pass_config.nope",
        ),
        ({"quantization": "ascend"}, "unchecked --quantization"),
        (
            {"tool-call-parser": "mine", "tool-parser-plugin": "my.parsers"},
            "unchecked --tool-call-parser",
        ),
        (
            {"tensor-parallel-size": 4, "data-parallel-size": 4},
            "needs 16 accelerators, but `run` gives 8",
        ),
        ({"enable-auto-tool-choice": True}, "needs --tool-call-parser"),
    ],
)
def test_flags(project, args, expected):
    (found,) = problems(project, args, run={"accelerators": 8})
    assert expected in found


@pytest.mark.parametrize(
    ("speculative", "expected"),
    [
        ({"method": "eagle3x", "model": "d"}, "did you mean eagle3?"),
        ({"method": "ngram", "num_speculative_token": 3}, "did you mean num_speculative_tokens?"),
        ({"method": "eagle3"}, "needs a draft"),
        ({"method": "ngram", "num_speculative_tokens": 0}, "1 or more"),
    ],
)
def test_speculative(project, speculative, expected):
    (found,) = problems(project, speculative=speculative)
    assert found.startswith("error") and expected in found


def test_a_variable_that_expects_to_be_expanded_is_warned_of(project):
    (found,) = problems(project, env={"LD_LIBRARY_PATH": "/x:${LD_LIBRARY_PATH}"})
    assert found.startswith("warning LD_LIBRARY_PATH $LD_LIBRARY_PATH is not expanded")


def test_settings_that_only_look_odd_pass(project):
    args = {
        "max-model-len": "32k",
        "hf-overrides": {"any": 1},
        "moe-backend": "FLASHINFER-CUTLASS",
        "hf-token": True,
    }
    assert (
        problems(project, args | {"served-model-name": ["a", "b"], "allowed-origins": ["*"]}) == []
    )


def test_a_dropped_flag_fails_and_passes_once_a_patch_adds_it(project):
    (found,) = problems(project, {"disable-log-requests": True})
    assert found == "error --disable-log-requests no such flag; did you mean --enable-log-requests?"
    anchor = "        current_platform.pre_register_and_update(parser)\n"
    added = '        parser.add_argument("--disable-log-requests", action="store_true")\n'
    project.edit("flag", anchor, added + anchor, file="vllm/engine/arg_utils.py")
    assert problems(project, {"disable-log-requests": True}, patches="flag") == []


def test_what_cannot_be_read_is_unchecked(project, tmp_path):
    (found,) = problems(
        project, {"x": 1}, folder=write_files(tmp_path, {"vllm/__init__.py": "raise SystemExit"})
    )
    assert found.startswith("unchecked serve settings")
    project.patch(
        "s", {"s.py": ""}, script={"path": "s.py", "check": [], "exit": {"present": 0, "needed": 1}}
    )
    assert problems(project, {"xyz": 1}, patches="s")[0].startswith("unchecked --xyz")
    project.write(
        "templates/own.j2", '{% extends "Dockerfile.j2" %}{% block final %}RUN x{% endblock %}'
    )
    assert "own.j2 may add it" in problems(project, {"xyz": 1}, template="own.j2")[0]
    project.patch("p", {"p.py": "def register(): add('mine')"}, plugin="p.py")
    found = problems(
        project, {"reasoning-parser": "mine", "tool-call-parser": "hermez"}, patches="p"
    )
    assert [each.split()[0] for each in found] == ["unchecked", "error"]


def test_the_table_and_markdown_show_drift_and_where_a_setting_is(project):
    project.edit(
        "p",
        "def set_eagle3_aux_hidden_layers(",
        "def x(",
        file="vllm/v1/worker/gpu/spec_decode/eagle/eagle3_utils.py",
    )
    project.recipe(patches="p", serve={"model": "m", "args": {"dtyp3": "auto"}})
    for form in ([], ["--markdown"]):
        text = project.cli(
            "check", "--against", wheels.source("vllm", "0.30.0"), *form, code=1
        ).stdout
        assert "drifted" in text and "+def set_eagle3_aux_hidden_state_layers(" in text
        assert "recipes/t.yaml:7: error: --dtyp3" in text


HEAD = "from vllm.tool_parsers import ToolParser, ToolParserManager\n"
CLASS = "class Mine(ToolParser):\n    pass\n"


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [
        (f"{HEAD}@ToolParserManager.register_module('mine')\n{CLASS}", None),
        (f"{HEAD}{CLASS}ToolParserManager.register_module(['a', 'mine'], module=Mine)\n", None),
        (
            f"{HEAD}@ToolParserManager.register_module('mien')\n{CLASS}",
            "error .* mien, but not mine",
        ),
        (f"{HEAD}{CLASS}ToolParserManager.register_module('mine')\n", "unchecked"),
        (f"{HEAD}N = 'mine'\n@ToolParserManager.register_module(N)\n{CLASS}", "unchecked"),
        (f"import kit\n{HEAD}@ToolParserManager.register_module('a')\n{CLASS}", "unchecked"),
        ("from vllm.entrypoints.openai.tool_parsers import ToolParser\n", "error .* /opt/p.py:1: "),
        ("class Mine(\n", "error --tool-parser-plugin /opt/p.py:1: "),
    ],
)
def test_a_parser_is_looked_for_in_the_plugin_file_that_the_recipe_adds(project, plugin, expected):
    project.write("recipes/p.py", plugin.encode())
    args = {"tool-parser-plugin": "/opt/p.py", "tool-call-parser": "mine"}
    found = [each for each in problems(project, args, files={"/opt/": "p.py"}) if "--tool" in each]
    assert len(found) == bool(expected) and all(re.match(expected, each) for each in found), found


def test_an_added_chat_template_is_found_and_must_parse(project):
    def said(text):
        project.write("recipes/c.jinja", text)
        found = problems(project, {"chat-template": "/c.jinja"}, files={"/c.jinja": "c.jinja"})
        return [each for each in found if "--chat-template" in each]

    assert said("{{ messages }}") == []
    assert "line 2 is not a Jinja template" in said("\n{% if %}")[0]


def test_check_judges_each_profile(project):
    profiles = {"good": {"args": {"seed": 1}}, "typo": {"args": {"sead": 1}}}
    project.recipe(profiles=profiles)
    check = ["check", "--against", wheels.source("vllm", "0.30.0")]
    results = project.json(*check, code=1)["results"]
    assert [(each["profile"], each["ok"]) for each in results] == [
        (None, True),
        ("good", True),
        ("typo", False),
    ]
    (problem,) = (each for each in results[2]["problems"] if each["severity"] == "error")
    line = (project.root / "recipes/t.yaml").read_text().partition("sead")[0].count("\n") + 1
    assert problem["where"].endswith(f"t.yaml:{line}")
    assert re.search(r"t \(typo\) +FAILS", project.cli(*check, code=1).stdout)


def test_a_changed_default_is_found_and_the_nearest_to_the_recipe_comes_first(project):
    old, new = (
        defaults.read_defaults(open_directory(v, wheels.source("vllm", v)), make_outline)
        for v in ("0.24.0", "0.35.0")
    )
    project.recipe(env={"VLLM_ROCM_USE_AITER": "1"})
    changed = defaults.changed(project.plan(), old, new)
    assert "VLLM_ROCM_USE_AITER_FP8BMM" in sorted(changed, key=changed.get)[-3:]
    assert len(changed) < 40 and sum(map(bool, new.values())) > 500
    project.recipe(env={"VLLM_ROCM_USE_AITER_FP8BMM": "1"})
    assert "VLLM_ROCM_USE_AITER_FP8BMM" not in defaults.changed(project.plan(), old, new)
