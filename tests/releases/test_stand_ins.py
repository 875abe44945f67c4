"""A stand-in that no longer does what vLLM does may cost a finding, but never refuses a build."""

import functools

import pytest

from tests.standins import wheels
from tests.vllm import configs
from vllm_images.check.evaluation.values import Native, raised
from vllm_images.check.model import world
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.python.outline import make_outline
from vllm_images.check.python.symbols import Symbols
from vllm_images.check.settings import SettingsChecker
from vllm_images.models.facts import ModelFacts, Served
from vllm_images.sources.directory import Directory

NAMES = [
    *(name for names in world._REPLACED.values() for name in names),
    *world.VllmWorld(None, "rocm")._anywhere,
    *("current_platform", "HAS_TRITON", "_try_inspect_model_cls"),
]
SOUND = SetUp(
    "m",
    {
        "tensor-parallel-size": 2,
        "max-model-len": 4096,
        "speculative-config": {"method": "eagle3", "model": "d", "num_speculative_tokens": 3},
    },
    Served(ModelFacts("m", configs.ALL["qwen3"]), ModelFacts("d", configs.ALL["head3"])),
    "rocm",
)


def refuse(*_, **__):
    raise raised(ValueError, "a stale stand-in")


FAULTS = {"refuses": Native(refuse), "gives nothing": Native(lambda *_, **__: None)}


@functools.cache
def symbols():
    return Symbols(Directory(wheels.source("vllm", "0.36.0")), functools.cache(make_outline))


def test_the_set_up_is_judged_in_full_while_none_is_broken():
    assert SettingsChecker(symbols()).problems(SOUND) == []


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("broken", NAMES)
@pytest.mark.one_in(6)
def test_a_broken_stand_in_gives_no_error(monkeypatch, broken, fault):
    given = world.VllmWorld.given

    def breaking(self, module, name):
        is_it = name == broken and module != world.STAND_INS
        return FAULTS[fault] if is_it else given(self, module, name)

    monkeypatch.setattr(world.VllmWorld, "given", breaking)
    problems = SettingsChecker(symbols()).problems(SOUND)
    assert [each for each in problems if each.severity == "error"] == []
