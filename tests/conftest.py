import collections
import functools
import gc
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.standins import wheels
from tests.support.project import NOWHERE, ProjectFolder
from vllm_images import Unreachable
from vllm_images.cache import Cache
from vllm_images.sources.releases import Releases

NO_NETWORK = "needs the package index, which does not answer"
pytest.register_assert_rewrite("tests.support.parity")
pytest_plugins = [
    f"tests.fixtures.{name}" for name in ("bases", "engine", "packages", "registry", "release")
]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell starts a background job with SIGINT ignored, and our commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.pop("GITHUB_ACTIONS", None)  # or the tests' findings would annotate their own run
gc.set_threshold(100_000)  # as for the command line, collecting often would only cost time


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["VLLM_IMAGES_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def little_patience():
    os.environ["VLLM_IMAGES_RETRY_SECONDS"] = "2"


@pytest.fixture(scope="session", autouse=True)
def no_hub(tmp_path_factory):
    """Most tests make up their models' names, which no real hub should be asked about."""
    for name in list(os.environ):
        if name.startswith(("HF_TOKEN", "HF_HUB_CACHE", "HUGGINGFACE_HUB_", "HUGGING_FACE_HUB_")):
            del os.environ[name]
    os.environ["VLLM_IMAGES_RECIPES"] = f"http://{NOWHERE}"
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path_factory.mktemp("hf"))}


@pytest.fixture(scope="session", autouse=True)
def downloads():
    """A test that downloads a wheel is skipped with no network, whichever fixture does it."""
    with pytest.MonkeyPatch.context() as patch:
        if not has_index():
            patch.setattr(wheels, "_listed", lambda *_: pytest.skip(NO_NETWORK))
        yield


@pytest.fixture(scope="session")
def network():
    if not has_index():
        pytest.skip(NO_NETWORK)


@functools.cache
def has_index():
    with tempfile.TemporaryDirectory() as empty, suppress(Unreachable):
        return bool(Releases(Cache(Path(empty), 0)).select("pip", "==latest"))
    return False


@pytest.fixture
def project(tmp_path):
    return ProjectFolder(tmp_path / "project")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = collections.Counter()
    for item in items:
        if item.get_closest_marker("slow") and not os.environ.get("REQUIRE_ENGINE"):
            item.add_marker(pytest.mark.skip("slow"))
        if item.get_closest_marker("network") or item.path.parent.name in ("releases", "upgrade"):
            item.fixturenames.insert(0, "network")
        if mark := item.get_closest_marker("one_in"):
            if seen[item.function] % mark.args[0]:
                item.add_marker(pytest.mark.vllm)
            seen[item.function] += 1


def pytest_collection_finish():
    gc.freeze()  # a check collects often, and need not walk the tests each time


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("REQUIRE_ENGINE"):
        report.outcome, report.longrepr = (
            "failed",
            f"no test may be skipped here: {report.longrepr}",
        )
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    counts = collections.Counter(
        (each.longrepr[2], each.nodeid.partition("::")[0]) for each in skipped
    )
    for (reason, file), count in sorted(counts.items()):
        terminalreporter.line(f"left out {count} in {file}: {reason.removeprefix('Skipped: ')}")
    if skipped:
        terminalreporter.line("To run them all, as root: ci/with-engine.sh make test")
