"""What earlier releases offered to scripts, and the files that the first one wrote, still work."""

import json
import re
import sys

import pytest

from tests.fixtures.release import THIRD
from tests.standins.bases import PLATFORM
from tests.support.project import NO_ENGINE, REPO, run
from vllm_images.runtime.patching.textdiff import file_diff

_LIST_PARAMETERS = """
import enum, json, typing, typer.main
from vllm_images.cli.app import make_app

def describe(command, path):
    yield path
    for place, each in enumerate(command.params):
        places = range(place, 5 if each.nargs == -1 else place + 1)  # a list takes the rest
        words = each.opts if each.param_type_name == "option" else [f"argument {n}" for n in places]
        kind = each.type_descriptor.annotation
        is_literal = typing.get_origin(kind) is typing.Literal
        choices = kind if isinstance(kind, enum.EnumType) else is_literal and typing.get_args(kind)
        for word in words:
            form = f"{path} {word} flag={getattr(each, 'is_flag', False)} many={each.multiple}"
            yield from (f"{form} {choice}" for choice in choices or [""])
    for name, inner in getattr(command, "commands", {}).items():
        yield from describe(inner, f"{path} {name}")

print(json.dumps(list(describe(typer.main.get_command(make_app([])), "vllm-images"))))
"""
_COMMAND = """export A=1; vllm serve org/model -tp 2 --speculative-config \
'{"method": "ngram", "num_speculative_tokens": 3}'"""


def shape(value, path=""):
    """Every key of a JSON value, with the type of what it holds."""
    found = {f"{path}: {type(value).__name__}"}
    if isinstance(value, dict):
        return found.union(*(shape(each, f"{path}.{key}") for key, each in value.items()))
    if isinstance(value, list):
        return found.union(*(shape(each, f"{path}[]") for each in value))
    return found


@pytest.fixture
def written(release, project, small_base):
    """A project as the first release starts, patches, locks and renders it."""
    release.cli(project, "init", "--from-command", _COMMAND, "--name", "t", "--base", small_base)
    project.write("f.diff", file_diff("vllm/a.py", b"VALUE = 'old'\n", b"VALUE = 'new'\n").encode())
    release.cli(project, "patch", "new", "fix", "f.diff", "--upstream", "https://x.example/1")
    with (project.root / "recipes/t.yaml").open("a") as recipe:
        recipe.write(f"patches: [fix]\nplatform: {PLATFORM}\n")
    release.cli(project, "lock")
    release.cli(project, "render")
    return project


def test_every_command_flag_and_choice_remains(each_release):
    then, now = (
        set(json.loads(run(python, "-c", _LIST_PARAMETERS).stdout))
        for python in (each_release.python, sys.executable)
    )
    assert len(then) > 80 and then - now == set()


def test_every_make_target_passes_the_same_arguments(each_release):
    release = each_release
    variables = ["TARGET", "BASE", "TAG", "PLATFORM", "REGISTRY", "OUTPUT", "BUILDER", "PUSH"]
    given = [f"{name}=1" for name in (*variables, "AGAINST", "WITH", "ARGS")]
    targets = re.findall(r"(?m)^make (\S+)", run("make", "help", cwd=release.source).stdout)
    assert len(targets) in (14, 15)
    for target in targets:
        then, now = (
            run("make", "--dry-run", "--always-make", target, *given, cwd=folder).stdout
            for folder in (release.source, REPO)
        )
        assert re.findall(r"(?s)bin/vllm-images .*", then) == re.findall(
            r"(?s)bin/vllm-images .*", now
        )


@pytest.mark.slow
def test_every_json_key_remains(release, written):
    for command in (
        ["list", "--json"],
        ["show", "t", "--json"],
        ["check", "--json"],
        ["lock", "--json"],
        ["matrix"],
        ["matrix", "--format", "bake"],
        ["build", "t", "--output", "t.tar", "--json"],
        ["schema", "recipe"],
        ["schema", "patch"],
        ["schema", "settings"],
    ):
        then = json.loads(release.cli(written, *command, env=NO_ENGINE).stdout)
        now = json.loads(written.cli(*command, env=NO_ENGINE).stdout)
        assert shape(then) - shape(now) == set(), command
    assert json.loads(release.cli(written, "render", "--json").stdout).keys() <= (
        written.json("render").keys()
    )


def test_its_project_opens_whole_and_its_lock_keeps_its_pins(release, written):
    then, now = (
        json.loads(release.cli(written, "show", "t", "--json").stdout),
        written.json("show", "t"),
    )
    assert then | {"plan": None} == {key: now[key] for key in then} | {"plan": None}
    assert written.json("check")["results"][0]["patches"] == [{"name": "fix", "state": "needed"}]
    assert "every layer is read" in written.cli("check").stderr  # its index names no digest
    assert written.json("lock")["bases"][0]["state"] == "unchanged"
    assert "every layer is read" not in written.cli("check").stderr
    release.cli(written, "check")  # so that a team need not upgrade all at once
    written.cli("render")
    written.cli("render", "--check")


def test_the_built_in_recipes_that_it_shipped_give_the_same_images(each_release, project):
    release = each_release
    run("cp", "-r", release.source / "recipes", project.root)
    project.cli("render")
    described = sorted(release.source.glob("images/*/image.json"))
    assert len(described) == (18 if release.commit == THIRD else 12)
    for path in described:
        assert (project.root / path.relative_to(release.source)).read_text() == path.read_text()
