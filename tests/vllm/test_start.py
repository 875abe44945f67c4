"""The model check against real vLLM: its engine's config, and its model classes."""

import collections
import functools
import json
import os
import re
import statistics

import pytest

from tests.standins import environments
from tests.support.project import REPO, run
from tests.vllm import configs
from vllm_images.check.model import architectures
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.model.world import VllmWorld
from vllm_images.check.python.outline import make_outline
from vllm_images.check.python.symbols import Symbols
from vllm_images.check.settings import SettingsChecker
from vllm_images.models.facts import ModelFacts, Served
from vllm_images.sources.directory import Directory

pytestmark = [
    pytest.mark.vllm,
    pytest.mark.parametrize("version", environments.VERSIONS),
]
COUNT = int(os.environ.get("VLLM_IMAGES_SET_UPS", 1200))
# These come from the test's machine, and not from the set-up: it has no accelerator, lacks an
# optional package, or has a release of Transformers that a model's module cannot import.
OF_THE_MACHINE = re.compile(
    r"ImportError|No module named|failed to be inspected|vllm/platforms/"
    r"|\b(CPU|CUDA|ROCm|[Pp]latforms?)\b"
)


def ask(version, folder, script, *arguments):
    python = environments.official(version)
    env = {
        "PYTHONPATH": f"{REPO}:{REPO / 'src'}",
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CACHE_ROOT": str(folder / "cache"),
        "VLLM_HOST_IP": "127.0.0.1",
    }
    run(python, REPO / "tests/vllm" / script, folder / "answer", *arguments, env=env, cwd=folder)
    return (folder / "answer").read_text()


def symbols_of(version):
    site = environments.site_packages(environments.official(version))
    return Symbols(Directory(site), functools.cache(make_outline))


def errors_in(checker, folder, case):
    def facts(name):
        return ModelFacts(name, json.loads((folder / name / "config.json").read_text()))

    draft = case["flags"].get("speculative-config", {}).get("model")
    served = Served(facts(case["model"]), draft and facts(draft))
    problems = checker.problems(SetUp(case["model"], case["flags"], served))
    assert not any(re.search("start-up checks($|:)", each.message) for each in problems), case
    # vLLM finds these only when it loads the model, which the other test is about.
    errors = (each for each in problems if each.severity == "error")
    return [each for each in errors if case["refusal"] or not each.message.endswith("lacks it")]


def test_no_set_up_is_wrongly_refused_and_most_refusals_are_foreseen(version, tmp_path):
    cases = list(map(json.loads, ask(version, tmp_path, "setups.py", COUNT, 1).splitlines()))
    checker = SettingsChecker(symbols_of(version))
    wrong, by_cause, taken = [], collections.defaultdict(list), 0
    for case in cases:
        if not case["refusal"]:
            taken += 1
            wrong += [(case, each) for each in errors_in(checker, tmp_path, case)]
        elif not OF_THE_MACHINE.search(" ".join(case["refusal"].values())):
            by_cause[case["refusal"]["place"]].append(bool(errors_in(checker, tmp_path, case)))
    caught = [each for found in by_cause.values() for each in found]
    by_each_cause = statistics.mean(map(statistics.mean, by_cause.values()))
    print(
        f"\n{version}: {taken} taken, {len(wrong)} wrongly refused; {sum(caught)} of {len(caught)} "
        f"refusals caught; {by_each_cause:.1%} on average over {len(by_cause)} causes; "
        f"{len(cases) - taken - len(caught)} left out"
    )
    assert {case["kind"] for case in cases} > configs.TARGETS.keys()
    assert wrong == []
    assert min(taken, len(caught)) > COUNT / 4 and taken + len(caught) >= COUNT * 5 / 6
    assert statistics.mean(caught) >= 0.9 and by_each_cause >= 0.8


def test_what_a_class_supports_is_never_wrong_and_seldom_unknown(version, tmp_path):
    real = json.loads(ask(version, tmp_path, "abilities.py"))
    world = VllmWorld(symbols_of(version), "cpu")
    questions = {
        "eagle3": lambda cls: architectures.supports(cls.machine, "eagle3", cls),
        "pp": lambda cls: architectures.supports(cls.machine, "pp", cls),
        "lora": architectures.takes_lora,
    }
    assert len(real) > 250
    for ability, question in questions.items():
        answers = {}
        for name in real:
            world.machine.reset()
            cls = architectures.model_class(world.machine, name)
            answers[name] = cls and question(cls)
        unknown = [name for name in real if answers[name] is None]
        print(f"\n{version}: {ability} is unknown for {len(unknown)} of {len(real)}: {unknown}")
        assert [name for name in real if answers[name] not in (None, real[name][ability])] == []
        assert len(unknown) <= len(real) / 20
        assert len({real[name][ability] for name in real}) == 2
