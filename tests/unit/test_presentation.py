"""The help, the Dockerfile's heading, a build's log and the version."""

import re
import shlex
from types import SimpleNamespace

import pytest
import typer.main

from tests.support.hub import Listener
from tests.support.project import cli
from vllm_images import __version__
from vllm_images.cli import run_command_line
from vllm_images.cli.app import make_app
from vllm_images.containers.building import _follow
from vllm_images.errors import Failure
from vllm_images.plan.dockerfile import instructions

EVENTS = [
    {"stream": 'Step 1/3 : RUN ["python3", "/opt/vllm-images/patch", "install"]\n'},
    {"stream": "Collecting a\n"},
    {"stream": 'Step 2/3 : RUN ["python3", "/opt/vllm-images/patch", "apply"]\n'},
    {"stream": "applied 1 of 1 patches\n"},
    {"stream": "Step 3/3 : LABEL long=text\n"},
]


def test_help_has_each_command_whole_with_an_example_that_parses():
    text = cli("--help").stdout + cli("patch", "--help").stdout
    top = typer.main.get_command(make_app([]))
    examples = [shlex.split(each) for each in re.findall(r"\$ vllm-images (.*)", text)]
    assert examples[0][0] == "init" and {each[0] for each in examples} == set(top.commands)
    for words in examples:
        command = top
        while hasattr(command, "commands"):
            command = command.commands[name := words.pop(0)]
        assert command.help in " ".join(text.split())
        command.make_context(name, words)


def test_the_dockerfile_opens_with_the_command_and_no_text_leaves_its_comment(project):
    project.edit("fix", "a", "b")
    args = {"chat-template": "a\nRUN evil \\", "seed": 1}
    profiles = {"p": {"args": {"seed": 2}}}
    project.recipe(patches="fix", serve={"model": "org/m", "args": args}, profiles=profiles)
    text = project.plan().files["Dockerfile"].content.decode()
    heading = text.partition("\nFROM ")[0]
    assert all(each in heading for each in ("vllm serve org/m", "+ --seed 2", "fix: A test."))
    assert not any(instructions(heading))


def test_a_builds_log_is_shown_only_on_a_failure_or_on_request():
    def said(last, is_verbose):
        reporter = Listener()
        reporter.is_verbose, reporter.say = is_verbose, (lines := []).append
        if "error" in last:
            with pytest.raises(Failure):
                _follow([*EVENTS, last], "linux/amd64", reporter)
        else:
            _follow([*EVENTS, last], "linux/amd64", reporter)
        return "\n".join(lines)

    done = {"aux": {"ID": "1"}}
    assert said(done, False).splitlines() == [
        "step 1/3: installing Python packages",
        "step 2/3: applying the patches",
        "applied 1 of 1 patches",
    ]
    assert "Collecting a" in said(done, True) and "Collecting a" in said({"error": "no"}, False)


def test_an_image_records_the_version_outside_its_hash(project, small_base):
    project.recipe(base=small_base)
    project.build("--builder", "embedded", "--output", "t.tar")
    assert project.json("inspect", "t.tar")["built_by"] == __version__
    assert not any(__version__.encode() in each.content for each in project.plan().files.values())


def test_a_newer_lock_names_the_version_that_wrote_it(project, small_base):
    project.recipe(base=small_base)
    project.cli("lock")
    lock = project.root / "vllm-images.lock"
    newer = re.sub(r"format: \d", "format: 99", lock.read_text().replace(__version__, "9.1", 1))
    lock.write_text(newer)
    assert "format 99, from version 9.1" in project.cli("show", "t", code=2).stderr


def test_an_error_is_one_write_so_that_no_threads_progress_lands_inside_it(project, monkeypatch):
    writes = []
    monkeypatch.setattr("sys.stderr", SimpleNamespace(write=writes.append, flush=lambda: None))
    assert run_command_line(["-C", str(project.root), "show", "absent"]) == 2
    (said,) = filter(None, writes)
    assert said.startswith("error: unknown target") and said.endswith("\n")
