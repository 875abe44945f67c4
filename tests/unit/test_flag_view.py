"""Every part of the tool reads the serve flags in one way."""

import json

import pytest

from tests.support.project import cli, write_files
from vllm_images import open_project
from vllm_images.catalog.flag_view import Flags
from vllm_images.verifier.dry.request import STOCK


def test_abbreviations_dotted_keys_and_units_are_resolved():
    written = {"tensor-parallel": 4, "max-model": "16k", "prefill-context-parallel-size": "2"}
    flags = Flags(written | {"speculative-config": '{"a": 1}', "speculative-config.method": "mtp"})
    assert (flags.world_size(1), flags.max_model_len) == (8, 16_000)
    assert flags.speculation == {"a": 1, "method": "mtp"}
    assert Flags({"data-parallel": 2}) == {"data-parallel": 2}  # which several flags start with


@pytest.mark.parametrize(
    ("written", "answer", "is_so"),
    [
        ({"served-model-name": "ray"}, "uses_ray", False),
        ({"distributed-executor": "ray"}, "uses_ray", True),
        ({"speculative-config": {"model": "org/eagle3-synthetic"}}, "fakes_acceptance", False),
        ({"speculative-config.rejection_sample_method": "synthetic"}, "fakes_acceptance", True),
    ],
)
def test_a_word_counts_only_under_its_own_flag(written, answer, is_so):
    assert getattr(Flags(written), answer) is is_so


def test_an_abbreviated_size_is_baked_as_typed_and_counts_for_memory(project, tmp_path):
    model = write_files(tmp_path / "m", {"config.json": json.dumps(STOCK), "a.safetensors": "1"})
    shown = []
    for flag in ("tensor-parallel", "tensor-parallel-size"):
        project.recipe(serve={"model": str(model), "args": {flag: 4}}, run={"chip": "h100"})
        shown.append(project.json("show", "t"))
        assert f"--{flag}" in shown[-1]["command"]
    assert shown[0]["memory"] == shown[1]["memory"]


def test_a_spark_recipe_gets_a_node_for_every_rank(tmp_path):
    text = "container: a/b:1\ncommand: vllm serve a/m --prefill-context-parallel-size 2\n"
    cli(
        "init", tmp_path / "p", "--from-command", write_files(tmp_path, {"r.yaml": text}) / "r.yaml"
    )
    assert open_project(tmp_path / "p").plan("m").recipe.values.run.nodes == 2
