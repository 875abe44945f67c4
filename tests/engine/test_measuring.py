"""`verify --serve` measures and compares, on a stand-in whose answers and counters are made up."""

import json
import platform
import re

import pytest

from tests.fixtures.bases import package
from tests.support.project import ProjectFolder

SERVE = {"model": "org/model", "speculative": {"method": "ngram", "num_speculative_tokens": 2}}
PROFILES = {
    "plain": {"speculative": None},
    "absent": {"run": {"devices": ["/dev/no-such"]}},
}


@pytest.fixture(scope="module")
def built(docker, small_base, tmp_path_factory):
    project = ProjectFolder(tmp_path_factory.mktemp("measuring"))
    project.recipe(base=small_base, serve=SERVE, profiles=PROFILES)
    project.build("--builder", "embedded")
    return project


def serve(project, *more, code=0):
    options = ["--network", "none", "--model-cache", project.root / "cache"]
    return project.cli(
        "verify", "t", "--serve", *options, "-e", "STANDIN_LISTEN=chat", *more, code=code
    )


def test_profiles_are_compared_and_one_that_fails_hides_no_other(built):
    names = [f"--profile={name}" for name in ("plain", "absent", "-")]
    done = serve(built, *names, "--max-tokens", 10, "--runs", 2, code=1)
    printed = done.stdout
    assert "FAIL start: t cannot start, as this machine does not have" in printed
    plain, absent, own = (line.split() for line in printed.split("\n\n")[1].splitlines()[1:])
    assert plain[2:] == ["1.00x", "60", "-", "-", "-"]
    assert absent == ["absent", "(failed)", *["-"] * 6]
    assert own[:2] + own[-5:] == ["(no", "profile)", "60", "12", "2.00", "50%", "50%"]
    low, high = map(float, own[4].strip("()").split("-"))
    assert low <= float(own[3].rstrip("x")) <= high and "median of 2 alternating runs" in printed
    assert re.findall(r"run \d: (.*)", done.stderr)[2:] == ["no profile", "no profile", "plain"]


def test_no_speed_up_is_claimed_without_drafts(built):
    names = ["--profile=plain", "--profile=-", "--json"]
    done = serve(built, *names, "--max-tokens", 10, "--", "--disable-log-stats")
    own = json.loads(done.stdout)["results"][1]
    assert own["speedup"] is None and "drafts" in own["no_speedup"] and "run 2" not in done.stderr


def test_a_key_stays_out_of_the_command_and_the_log_and_a_crash_fails(built):
    built.write("prompts.txt", "Crash.\n")
    more = ["--prompts", "prompts.txt", "--json", "--", "--api-key", "s3cret"]
    done = serve(built, *more, code=1)
    checks = {each["name"]: each["ok"] for each in json.loads(done.stdout)["checks"]}
    assert checks["completion"] and not checks["load"]
    assert '"VLLM_API_KEY": "***"' in done.stderr
    assert "--api-key" not in done.stderr and "s3cret" not in done.stderr + done.stdout


def test_an_earlier_releases_image_is_measured_with_no_counters(docker, release, project, standins):
    project.recipe(base=standins.base(package(standins.system.site), User="app"), serve=SERVE)
    release.cli(project, "build", "t", "--builder", "embedded")
    image = ["--image", f"{project.name}:t"]
    found = json.loads(serve(project, *image, "--json", "--", "--disable-log-stats").stdout)
    assert [each["name"] for each in found["not_tried"]] == ["speculation", "acceptance"]
    assert (found["figures"]["tokens"], found["figures"]["mean_accepted_length"]) == (768, None)


def test_ascend_gets_its_toolkits_stubs_and_a_missing_driver_fails_nothing(
    docker, project, standins
):
    site = standins.system.site
    stubs = f"/usr/local/Ascend/ascend-toolkit/latest/{platform.machine()}-linux/devlib"
    lacking = (
        "from os import environ as e\n"
        "seen = e['LD_LIBRARY_PATH'], e['TORCH_DEVICE_BACKEND_AUTOLOAD']\n"
        "raise ImportError(f'{seen} libascend_hal.so: cannot open shared object file')\n"
    )
    files = package(site) | {f"{site}/vllm/platforms.py": lacking, f"{stubs}/stub.so": ""}
    project.recipe(base=standins.base(files), env={"LD_LIBRARY_PATH": "/own"})
    project.build("--builder", "embedded")
    command = project.json("verify", "t")["not_tried"][0]
    assert command["name"] == "command" and "needs the accelerator's driver" in command["reason"]
    assert f"('/own:{stubs}', '0')" in command["reason"]
