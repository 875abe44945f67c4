"""What the later releases added still works: its API, JSON, lock, summaries and images."""

import json
import re
import sys

import pytest

from tests.fixtures.release import THIRD
from tests.support.hub import started
from tests.support.packages import wheel
from tests.support.project import NO_ENGINE, open_workspace, run, write_files
from tests.upgrade.test_images import NOTE, SERVE, write_project
from tests.upgrade.test_interface import shape

_DESCRIBE_API = """
import inspect, json, re, sys, vllm_images
from vllm_images.capture.script import Script
from vllm_images.measuring.prompts import read_prompts
from vllm_images.measuring.workload import Workload

def parameters(name, function):
    for each in inspect.signature(function).parameters.values():
        if each.name != "workspace":
            default = "required" if each.default is each.empty else repr(each.default)
            yield f"{name}({each.name}) {each.kind.name} {re.sub('<.*', '', default)[:20]}"
    found = inspect.signature(function).parameters.values()
    ordered = [e.name for e in found if e.kind == e.POSITIONAL_OR_KEYWORD and e.name != "workspace"]
    yield from (f"{name} takes {each} at {place}" for place, each in enumerate(ordered))

project = vllm_images.open_project()
public = {name: getattr(project, name) for name in sys.argv[1:]}
public |= {e.__name__: e for e in (Script, read_prompts, Workload, vllm_images.open_project)}
lines = [line for name, each in public.items() for line in parameters(name, each)]
print(json.dumps(lines + vllm_images.__all__))
"""
_METHODS = """plan plans check build lock render matrix pull promote inspect verify compare
download run_command deployment new_patch capture_patch edit_patch save_patch rebase_patch
prune_patch bump"""
_ADDED_METHODS = {THIRD: "show search list_published diff"}
_USE_API = """
import json, shutil, vllm_images
project = vllm_images.open_project()
results = [project.plan("t"), project.check(), project.lock(), project.download("t", dry_run=True)]
results += [project.build("t", output="api.tar"), project.bump("t", to=project.plan("t").base)]
results += [project.rebase_patch("fix", onto=project.plan("t").base)]
shutil.rmtree("images", ignore_errors=True)
results += project.render(write=False)[:1]
print(json.dumps([[name for name in dir(each) if name[0] != "_"] for each in results]))
"""
_PROMISED = """name base platform command env patches follows hash recipe_hash with_profile ok
as_json as_markdown bases installs report cache checkpoints target builder built tags digest
base_digest written targets files title patch onto outcome notes conflicts directory then
state path"""
_HASHES = """
import json, vllm_images
print(json.dumps({plan.name: plan.recipe_hash for plan in vllm_images.open_project().plans()}))
"""


@pytest.fixture
def hub(monkeypatch, tmp_path):
    yield from started(monkeypatch, tmp_path)


def write_all_parts(project, base, registry):
    """Write a recipe with a patch, a profile, a file, a model and a wheel."""
    write_files(project.root / "recipes", wheel("local", "1") | {"chat.jinja": "{{ a }}\n"})
    more = {
        "profiles": {"p": {"args": {"max-num-seqs": 2}, "env": {"A": "1"}}},
        "files": {"/opt/chat.jinja": "chat.jinja"},
        "install": ["local-1-py3-none-any.whl"],
    }
    write_project(project, base, registry, **more)


def then_and_now(release, code, *arguments, **options):
    pythons = ([release.python, "-E"], [sys.executable])
    return [json.loads(run(*each, "-c", code, *arguments, **options).stdout) for each in pythons]


def test_every_name_and_parameter_of_its_api_remains(later_release):
    then, now = then_and_now(
        later_release,
        _DESCRIBE_API,
        *_METHODS.split(),
        *_ADDED_METHODS.get(later_release.commit, "").split(),
    )
    assert len(then) > 150 and set(then) - set(now) == set()


def test_the_recipes_that_it_shipped_keep_their_hashes(later_release):
    then, now = then_and_now(later_release, _HASHES, cwd=later_release.source)
    assert len(then) == (18 if later_release.commit == THIRD else 12) and then == now


@pytest.mark.slow
def test_every_json_key_and_attribute_remains(later_release, project, small_base, hub):
    write_all_parts(project, small_base, "127.0.0.1:1")
    later_release.cli(project, "lock", env=NO_ENGINE)
    its_lock = (project.root / "vllm-images.lock").read_bytes()
    for command in (
        ["lock"],
        ["list"],
        ["show", "t", "--profile", "p"],
        ["check"],
        ["check", "--patch", "fix", "--against", small_base],
        ["download", "t", "--dry-run"],
        ["patch", "rebase", "fix", "--onto", small_base],
        ["bump", "t", "--to", small_base, "--dry-run"],
        ["build", "t", "--output", "t.tar"],
        ["matrix"],
        *([["diff", "t", "t"], ["show", "t"]] if later_release.commit == THIRD else []),
    ):
        then = json.loads(later_release.cli(project, *command, "--json", env=NO_ENGINE).stdout)
        assert shape(then) - shape(project.json(*command, env=NO_ENGINE)) == set(), command
        project.write("vllm-images.lock", its_lock)  # as it cannot read today's
    for kind in ("recipe", "patch", "settings"):
        then = json.loads(later_release.cli(project, "schema", kind).stdout)
        assert shape(then) - shape(json.loads(project.cli("schema", kind).stdout)) == set()
    then, now = then_and_now(later_release, _USE_API, cwd=project.root, env=NO_ENGINE)
    for had, has in zip(then, now, strict=True):
        assert set() < set(had) & set(_PROMISED.split()) <= set(has)


@pytest.mark.slow
def test_every_format_of_run_prints_what_it_did(later_release, project):
    project.recipe(extends="builtin:shared/rocm.yaml", serve=SERVE, run={"accelerators": 2})
    for form in ("docker", "compose", "k8s", "slurm", "apptainer"):
        command = ["run", "t", "--print", form, "--model-cache", "/models", "--", "-tp", "4"]
        # The changelog has this one change: Apptainer's --rocm hides the image's libraries.
        then = later_release.cli(project, *command).stdout.replace("  --rocm \\\n", "")
        assert then == project.cli(*command).stdout


def test_its_lock_summary_and_image_serve_unchanged(
    docker, later_release, project, registry, published_base, hub, tmp_path
):
    def with_empty_cache(name):
        return NO_ENGINE | {"VLLM_IMAGES_CACHE": str(tmp_path / name), "HF_HUB_OFFLINE": "1"}

    write_all_parts(project, published_base, registry)
    later_release.cli(project, "lock")
    lock = (project.root / "vllm-images.lock").read_text()
    assert all(part in lock for part in ("summary", "org/model", "local-1-py3"))
    then = later_release.cli(project, "build", "t", "--push", env=NO_ENGINE).stdout.split()[0]

    checked = project.cli("check", env=with_empty_cache("check"))
    assert "layer" not in checked.stderr and "HF_HUB_OFFLINE" not in checked.stdout

    assert NOTE in project.cli("pull", "t").stderr
    ran = project.cli("run", "t", "--profile", "p", "--model-cache", tmp_path / "models")
    assert json.loads(ran.stdout)["argv"] == project.plan().with_profile("p").command
    inspected = json.loads(later_release.cli(project, "inspect", then, "--json").stdout)
    assert inspected.items() <= project.json("inspect", then).items()
    verify = ["verify", "t", "--image", then, "--json"]
    had = json.loads(later_release.cli(project, *verify, code=1).stdout)  # it has no parser
    assert shape(had) <= shape(json.loads(project.cli(*verify, code=1).stdout))

    now = project.build("--push", "--no-move", env=with_empty_cache("build"))["tags"][0]
    opened = open_workspace(project.root)
    old, new = (opened.open_image(each, None) for each in (then, now))
    assert old.layers[:-1] == new.layers[:-1]  # the wheels need no new upload
    assert old.labels["vllm-images.recipe"] == new.labels["vllm-images.recipe"]

    # Today's `lock` adds the model's commit, and the earlier image still runs by its name.
    project.cli("lock")
    sized = (project.root / "vllm-images.lock").read_text()
    gained = r'"_vllm_images":\{.*?\},?|"fingerprint":"\w+",|"sha256":"\w+"|"?format"?: ?\d'
    gained += (
        r"|, version [\d.]+(?=\. )|  files:\n(    .*\n)+|commits:\n(  .*\n)+|  revision: \w+\n"
    )
    assert "weight_bytes" in sized and re.sub(gained, "", sized) == re.sub(gained, "", lock)
    assert "upgrade vllm-images" in later_release.cli(project, "check", code=2).stderr
    project.cli("run", then, "--model-cache", tmp_path / "models")
