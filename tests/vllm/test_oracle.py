"""The serve check against real vLLM's own parser and config classes."""

import collections
import json

import pytest

from tests.standins import environments
from tests.support.project import REPO, run
from vllm_images.check.flags.checker import Checker
from vllm_images.check.flags.serve_flags import ServeFlags
from vllm_images.check.plugins.extensions import Extensions
from vllm_images.check.python.outline import make_outline
from vllm_images.check.python.symbols import Symbols
from vllm_images.runtime.serving.argv import ALIASES
from vllm_images.sources.directory import Directory

pytestmark = pytest.mark.vllm


@pytest.mark.parametrize("version", environments.VERSIONS)
def test_nothing_real_is_rejected_and_misspellings_are_caught(version, tmp_path):
    python = environments.official(version)
    run(
        python,
        REPO / "tests/vllm/oracle.py",
        tmp_path / "oracle.json",
        env={"PYTHONPATH": str(REPO / "src")},
    )
    oracle = json.loads((tmp_path / "oracle.json").read_text())
    serve_flags = ServeFlags(Symbols(Directory(environments.site_packages(python)), make_outline))
    checker = Checker(serve_flags, Extensions())

    def rejected(settings):
        ((name, value),) = settings.items()
        if value is None:  # the flag takes a value of some kind; only its name and that are known
            return not serve_flags.flag(name) or serve_flags.flag(name).takes in ("switch", "set")
        return any(problem.severity == "error" for problem in checker.flags(settings))

    assert serve_flags.complete
    assert [settings for _, settings in oracle["real"] if rejected(settings)] == []
    assert list(checker.variables(oracle["variables"])) == []
    assert oracle["short"].items() <= ALIASES.items()
    missed = [settings for _, settings in oracle["wrong"] if not rejected(settings)]
    kinds = collections.Counter(kind for kind, _ in oracle["wrong"])
    print(
        f"\n{version}: {len(oracle['real'])} real; {len(missed)} missed of {kinds.total()} "
        f"{dict(kinds)}: {missed}"
    )
    assert len(kinds) == 5 and min(kinds.values()) > 20
    assert len(missed) <= kinds.total() / 100, missed
