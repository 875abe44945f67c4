"""No command changes or deletes a file that the user put into the project."""

import os
import random

import pytest

from tests.support import sources
from tests.support.project import cli, run, write_files
from tests.support.sources import NEARBY, OLD, REWRITTEN, fixed, write_fix
from vllm_images.cache import Cache

FOLDERS = (
    *("", "recipes/patches/fix", "recipes/patches/fix/notes", ".work", "ci", "schemas"),
    *(
        f"images/{target}/{inside}"
        for target in ("t", "u", "new", "theirs")
        for inside in ("", "patches", "files/root", "install", "runtime/vllm_images_runtime")
    ),
)
NAMES = ("Dockerfile", "image.json", "my.diff", "fix.json", "patch", ".gitignore", ".a.partial")


@pytest.mark.one_in(4)
@pytest.mark.parametrize("seed", range(12))
def test_a_users_files_survive_any_commands(project, standins, seed):
    chance = random.Random(seed)
    old, *others = (
        sources.image(standins, text, f"{n}.0")
        for n, text in enumerate([OLD, NEARBY, REWRITTEN, fixed(OLD)], 1)
    )
    write_fix(project, old)
    for name in "tu":
        project.recipe(name, base=old, patches=["fix"], serve=None, command=["true"])
    commands = [
        ["render"],
        ["lock"],
        ["init", "--from-command", "vllm serve a/new", "--base", old],
        ["patch", "edit", "fix", "--target", "t"],
        ["patch", "prune", "fix"],
        *(["bump", "t", "u", "--to", each] for each in others),
        None,
    ]
    theirs, codes = {}, []
    for command in [["render"], *chance.sample(commands, len(commands)), ["render"]]:
        if command is None:
            (project.root / "recipes/u.yaml").unlink()
            continue
        codes.append(project.cli(*command, code=None).returncode)
        assert {path: path.is_file() and path.read_text() for path in theirs} == theirs, command
        for _ in range(6):
            path = project.root / chance.choice(FOLDERS) / chance.choice(NAMES)
            if not os.path.lexists(path) and path != project.root / ".gitignore":
                theirs[path] = f"# mine, {chance.random()}\n"
                write_files(path.parent, {path.name: theirs[path]})
        project.commit()
    assert codes.count(0) > 1


def test_init_writes_nothing_if_the_users_dockerfile_is_in_the_way(tmp_path):
    own = {"images/qwen/Dockerfile": "FROM x\n", "images/qwen/patches/my.diff": "mine"}
    root = write_files(tmp_path / "p", own)
    start = ["init", root, "--from-command", "vllm serve a/qwen"]
    assert "Dockerfile was not written by `render`" in cli(*start, code=2).stderr
    assert [each.name for each in root.iterdir()] == ["images"]
    assert "images/qwen/" not in cli(*start, "--name", "other").stdout
    run("git", "init", "-q", cwd=root)
    seen = run("git", "ls-files", "--others", "--exclude-standard", "images", cwd=root).stdout
    assert set(seen.split()) == {*own, "images/other/Dockerfile", "images/other/image.json"}


def test_render_removes_its_own_files_of_a_target_that_is_gone_and_no_others(project):
    project.recipe(), project.recipe("u")
    project.cli("render")
    project.write("images/u/patches/my.diff", "mine")
    (project.root / "recipes/u.yaml").unlink()
    project.cli("render")
    assert [e.name for e in (project.root / "images/u").rglob("*")] == ["patches", "my.diff"]
    project.cli("render", "--check")


def test_the_cache_evicts_only_its_own_entries(tmp_path):
    cache = Cache(write_files(tmp_path / "c", {"mine.txt": "x"}), limit=0)
    cache.put("key", b"value")
    cache.trim()
    assert [each.name for each in cache.root.iterdir()] == ["mine.txt"]
