"""A user's project, driven through the real command line."""

import io
import json
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest

from tests.standins.bases import PLATFORM
from vllm_images import open_project
from vllm_images.cli import run_command_line
from vllm_images.progress import SILENT
from vllm_images.workspace import Workspace

REPO = Path(__file__).resolve().parents[2]
TOOL = [sys.executable, "-m", "vllm_images"]
NOWHERE = "127.0.0.1:1"  # a closed port
NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
_START_UP = ("PYTHON", "LC_", "LANG")
AWKWARD = "a b 'c' \"d\" \\e $X ${Y} $(Z) $$ {{ f }} `g` é 日本"


def run(*command, code=0, env=None, cwd=REPO, stdin=""):
    done = subprocess.run(
        [str(each) for each in command],
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd,
        env={
            k: v
            for k, v in (os.environ | (env or {})).items()
            if not k.startswith(("MAKE", "ARGS"))
        },
        timeout=1500,
    )
    return _checked(done, code)


def _checked(done, code):
    assert code is None or done.returncode == code, done.stdout + done.stderr
    assert "a bug in vllm-images" not in done.stderr, done.stderr
    return done


def cli(*arguments, **options):
    """Run a command: in this process where that shows the same, as it saves half a second."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "")
    is_quick = test.startswith(("tests/unit/", "tests/releases/"))
    is_read_at_start = any(name.startswith(_START_UP) for name in options.get("env") or ())
    ends_the_process = "--debug" in arguments or ("run" in arguments and "--print" not in arguments)
    is_alone = threading.current_thread() is threading.main_thread()
    if is_quick and is_alone and not (is_read_at_start or ends_the_process):
        return _in_process(list(map(str, arguments)), **options)
    return run(*TOOL, *arguments, **options)


def _in_process(arguments, code=0, env=None, cwd=REPO, stdin=""):
    streams = {
        name: io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", write_through=True)
        for name, text in (("stdin", stdin), ("stdout", ""), ("stderr", ""))
    }
    variables = {name: str(value) for name, value in (env or {}).items()}
    with chdir(cwd), mock.patch.dict(os.environ, variables), mock.patch.multiple(sys, **streams):
        status = run_command_line(arguments)
    printed = (streams[name].buffer.getvalue().decode() for name in ("stdout", "stderr"))
    return _checked(subprocess.CompletedProcess(arguments, status, *printed), code)


def open_workspace(root, registry=None, reporter=SILENT):
    """Return what is behind a project, for a test of its inner parts."""
    return Workspace.open(root, registry, reporter)


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def after(argv, flag):
    assert argv.count(flag) == 1, argv
    return argv[argv.index(flag) + 1]


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


class ProjectFolder:
    def __init__(self, root):
        self.root = root
        self.name = f"test-{os.urandom(4).hex()}"  # tests share one engine and one registry
        (root / "recipes").mkdir(parents=True)
        self.write("vllm-images.yaml", f"name: {self.name}\n")

    def write(self, path, content):
        write_files(
            self.root, {path: textwrap.dedent(content) if isinstance(content, str) else content}
        )

    def recipe(self, name="t", **values):
        usual = {"base": f"{NOWHERE}/base:1", "platform": PLATFORM, "serve": {"model": "org/model"}}
        values = {key: value for key, value in (usual | values).items() if value is not None}
        self.write(
            f"recipes/{name}.yaml", json.dumps(values, indent=1, ensure_ascii=False).encode()
        )

    def patch(self, name, beside=None, **values):
        files = {"patch.yaml": json.dumps({"description": "A test.", **values}), **(beside or {})}
        write_files(self.root / "recipes/patches" / name, files)

    def edit(self, name, find, replace, file="vllm/a.py", **values):
        self.patch(name, edits=[{"file": file, "find": find, "replace": replace}], **values)

    def plan(self, name="t"):
        return open_project(self.root).plan(name)

    def cli(self, *arguments, **options):
        return cli(*arguments, cwd=self.root, **options)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def build(self, *arguments, target="t", **options):
        return self.json("build", target, *arguments, **options)["images"][0]

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return run("git", *identity, *arguments, cwd=self.root).stdout.strip()

    def commit(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "test")
        return self.git("rev-parse", "HEAD")
