"""Profiles: how they merge, and what `show`, `check` and the printed formats make of them."""

import pytest
import yaml

from tests.support.project import after
from vllm_images import BadInput, open_project
from vllm_images.check.result import with_accepted

RECIPE = """
    base: 127.0.0.1:1/base:1
    env: {KEPT: 1, GONE: 1}
    serve:
      model: org/model
      args: {tensor-parallel-size: 8, max-num-seqs: 64}
      speculative: {method: ngram, num_speculative_tokens: 3, prompt_lookup_max: 3}
    run: {accelerators: 8, resource: huawei.com/npu, devices: ["/dev/davinci{n}"]}
    profiles:
      half:
        args: {-tp: 4, max_num_seqs: null, speculative-config.num_speculative_tokens: 5}
        env: {GONE: null, NEW: 0.10}
        run: {accelerators: 4}
      plain:
        speculative: null
"""


@pytest.fixture
def opened(project):
    project.write("recipes/t.yaml", RECIPE)
    return open_project(project.root)


def profiles(project, text):
    project.write("recipes/child.yaml", text)
    return project.plan("child").recipe.profiles


def test_a_profile_merges_over_the_recipe_as_a_child_would(opened):
    half, plain = (opened.plan("t").with_profile(name) for name in ("half", "plain"))
    draft = {"method": "ngram", "num_speculative_tokens": 5, "prompt_lookup_max": 3}
    assert half.recipe.server.flags == {"speculative-config": draft, "tensor-parallel-size": 4}
    assert half.env == {"KEPT": "1", "NEW": "0.10"}
    assert "--speculative-config" not in plain.command


def test_profiles_are_inherited_changed_and_dropped(project, opened):
    found = profiles(project, "extends: t\nprofiles: {plain: null, half: {args: {seed: 1}}}")
    assert list(found) == ["half"]
    assert found["half"].server.flags.keys() == {
        "seed",
        "speculative-config",
        "tensor-parallel-size",
    }
    fresh = profiles(project, "extends: t\nprofiles: {half: !replace {args: {seed: 1}}}")["half"]
    assert fresh.values.run.accelerators == 8
    assert not profiles(project, "extends: t\nprofiles: null")


@pytest.mark.parametrize(
    ("own", "names"),
    [
        ("serve: {args: {max-num-seqs: 8}}", ["tp4"]),
        ("serve: {model: org/other}", []),
        ("serve: {args: {data-parallel-size: 2, tensor-parallel-size: 4}}", []),
        ("serve: {model: org/other}\nprofiles: {tp4: {}}", ["tp4"]),
        ("serve: null\ncommand: [sleep]", []),
    ],
)
def test_a_built_in_profile_lasts_only_while_the_model_and_its_layout_do(project, own, names):
    assert list(profiles(project, f"extends: builtin:mi355x\n{own}")) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{Fast: {}}", "not a profile's name"),
        ("{a: {patches: [x]}}", "unknown key profiles.a.patches; the keys here are model"),
        ("{a: {run: {acelerators: 2}}}", "did you mean accelerators"),
        ("{a: {args: {api-key: x}}}", "is a secret"),
        ("{a: {env: {HF_TOKEN: x}}}", "is a secret"),
        ("{a: {env: {PYTHONPATH: /x}}}", "cannot change PYTHONPATH"),
        ("{a: {args: {port: x}}}", "not a port"),
        ("{a: {model: null}}", "need serve.model"),
        ("{a: fast}", "must be a mapping"),
        ("[a]", "must be a mapping"),
    ],
)
def test_a_bad_profile_is_refused_with_its_line(project, opened, text, cause):
    with pytest.raises(BadInput, match=f"child.yaml:2: .*{cause}"):
        profiles(project, f"extends: t\nprofiles: {text}")


def test_a_changed_profile_is_another_image(project, opened):
    before = opened.plan("t")
    project.write("recipes/t.yaml", RECIPE.replace("NEW: 0.10", "NEW: 1"))
    assert before.recipe_hash != project.plan().recipe_hash


def test_show_takes_a_profile_and_lists_the_real_ones_for_another(project, opened):
    shown = project.json("show", "t", "--profile", "half")
    assert after(shown["command"], "--tensor-parallel-size") == "4"
    assert (shown["profile"], shown["profiles"]) == ("half", ["half", "plain"])
    said = project.cli("show", "t", "--profile", "halve", code=2).stderr
    assert "no profile 'halve'; its profiles are half, plain" in said


@pytest.mark.parametrize("options", [{"profile": "half"}, {"arguments": ["--profile=half"]}])
def test_every_format_takes_the_profiles_accelerators(opened, options):
    docker, compose, k8s = (
        opened.deployment("t", f, **options) for f in ("docker", "compose", "k8s")
    )
    assert docker.count("/dev/davinci") == 4 and docker.endswith(" --profile half\n")
    service = yaml.safe_load(compose)["services"]["t"]
    assert len(service["devices"]) == 4 and service["command"] == ["--profile", "half"]
    (container,) = next(yaml.safe_load_all(k8s))["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"] == {"huawei.com/npu": 4}
    assert container["args"] == ["--profile", "half"]


def test_a_programs_own_profile_option_is_left_to_it(opened):
    printed = opened.deployment("t", "docker", arguments=["vllm", "bench", "serve", "--profile"])
    assert printed.count("/dev/davinci") == 8 and printed.endswith("vllm bench serve --profile\n")


def test_a_recipe_may_accept_what_only_its_profile_meets(project):
    accept = {"--for-a-plugin": "ours", "--unused": "ours"}
    project.recipe(accept=accept, profiles={"p": {"args": {"for-a-plugin": 1}}})
    found = with_accepted([], project.plan().recipe)
    assert [each.subject for each in found] == ["accept --unused"]
