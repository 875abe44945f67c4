import html
import json
import re
import sys

import pytest
from markdown_it import MarkdownIt

from tests.support.project import NOWHERE, REPO, cli, need, run, write_files
from vllm_images import open_project
from vllm_images.errors import BadInput

DIGEST = "sha256:" + "ab" * 32  # of no image: these tests reach no registry


def test_render_check_reports_changed_missing_and_orphaned(project):
    for name in "abc":
        project.recipe(name)
    project.write("images/mine/Dockerfile", "FROM scratch\n")
    project.cli("render")
    project.cli("render", "--check")
    project.recipe("a", env={"X": "1"})
    (project.root / "images/b/Dockerfile").unlink()
    (project.root / "recipes/c.yaml").unlink()
    found = project.json("render", "--check", code=1)
    assert found["changed"] == ["images/a/Dockerfile", "images/a/image.json"]
    assert found["missing"] == ["images/b/Dockerfile"]
    assert "images/c/Dockerfile" in found["orphaned"]
    project.cli("render")
    assert sorted(each.name for each in (project.root / "images").iterdir()) == ["a", "b", "mine"]


def test_settings_take_one_step_of_each_kind_with_an_entry_a_line():
    plan = open_project(REPO).plan("ascend")
    dockerfile = plan.files["Dockerfile"].content.decode()
    steps = re.findall(r"(?m)^[A-Z]+", dockerfile)
    assert len(steps) <= 16 and steps.count("ENV") == steps.count("LABEL") == 1
    assert len(plan.env) > 5 and all(f"\n    {name}=" in dockerfile for name in plan.env)


def test_a_bad_recipe_renders_nothing(project):
    project.recipe("a")
    project.recipe("b", nonsense=1)
    assert "Traceback" not in project.cli("render", code=2).stderr
    assert "Traceback" in project.cli("--debug", "render", code=1).stderr
    assert not (project.root / "images").exists()


def test_an_unknown_target_lists_the_known_ones():
    message = run("make", "image", "TARGET=mi355 $$(x)", code=2).stderr
    assert "did you mean mi355x" in message and "spark-stable" in message


def test_show_says_where_each_value_came_from():
    values = {
        each["key"]: each["from"]
        for each in json.loads(cli("show", "MI355X", "--json").stdout)["values"]
    }
    assert values["serve.args.kv-cache-dtype"].startswith("recipes/mi355x.yaml:")
    assert values["serve.args.block-size"].startswith("recipes/shared/minimax-m3.yaml:")


def test_a_pin_changes_the_dockerfile_and_the_tag_but_not_the_plans_hash(project):
    project.recipe(platform="linux/amd64")
    unlocked = project.plan()
    lock = f"format: 1\nbases:\n  {NOWHERE}/base:1:\n    linux/amd64: {{digest: '{DIGEST}'}}\n"
    project.write("vllm-images.lock", lock.replace("\n", "\r\n").encode("utf-16"))
    locked = project.plan()
    assert f"FROM {NOWHERE}/base:1@{DIGEST}\n".encode() in locked.files["Dockerfile"].content
    assert locked.hash == unlocked.hash
    assert (
        locked.locked_tags("r")
        == unlocked.tags("r", DIGEST)
        != unlocked.tags("r", DIGEST[:-1] + "0")
    )
    project.write("vllm-images.lock", "format: 3\nother: 1\n")
    assert "lock:1: this is format 3" in project.cli("render", code=2).stderr


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("FROM {{ base }}\n", "leaves out a built-in step"),
        ("\n{{ nothing }}", "own.j2:2: 'nothing' is undefined"),
        ("\n\n{% if %}", "own.j2:3: "),
        ("{{ base.__class__.__mro__ }}", "unsafe"),
        ('{% extends "own.j2" %}', "extends itself"),
    ],
)
def test_bad_templates(project, template, message):
    project.recipe(template="own.j2")
    project.write("templates/own.j2", template)
    with pytest.raises(BadInput, match=message):
        project.plan()


def changed(project, ref):
    return [
        each["target"]
        for each in json.loads(project.cli("matrix", "--changed-since", ref).stdout)["include"]
    ]


def test_changed_since_compares_plans(project):
    project.edit("shared", "a", "b")
    for name, patches in (("a", ["shared"]), ("b", ["shared"]), ("c", [])):
        project.recipe(name, patches=patches)
    ref = project.commit()
    project.write(
        "recipes/a.yaml", b"# a comment\n" + (project.root / "recipes/a.yaml").read_bytes()
    )
    project.recipe("c", ci="larger")
    assert changed(project, ref) == []
    project.edit("shared", "a", "c")
    project.recipe("d")
    assert changed(project, ref) == ["a", "b", "d"]
    project.write(
        "templates/Dockerfile.j2",
        '{% extends "builtin/Dockerfile.j2" %}{% block final %}ENV A=1{% endblock %}',
    )
    assert changed(project, ref) == ["a", "b", "c", "d"]
    ref = project.commit()
    project.write("vllm-images.yaml", "name: renamed")
    assert changed(project, ref) == ["a", "b", "c", "d"]
    assert "nope" in project.cli("matrix", "--changed-since", "nope", code=2).stderr


def test_changed_since_counts_the_runtime(project):
    run("cp", "-r", REPO / "src", REPO / "templates", project.root)
    project.recipe()
    assert changed(project, project.commit()) == []
    project.write("src/vllm_images/runtime/serving/launch.py", "# as it was then\n")
    assert changed(project, project.commit()) == ["t"]


def test_the_matrix_uses_the_embedded_builder_wherever_it_can():
    entries = json.loads(cli("matrix", "--registry", "GHCR.io/Team").stdout)["include"]
    assert {(each["builder"], each["runner"]) for each in entries} == {("embedded", "ubuntu-24.04")}
    assert entries[0]["tags"] == ["ghcr.io/team/vllm-images:ascend"]


def test_the_matrix_gives_steps_a_runner_of_their_platform(project):
    project.recipe(platform="linux/arm64", install=["x @ git+https://example.org/x@" + "a" * 40])
    (entry,) = project.json("matrix")["include"]
    assert (entry["builder"], entry["runner"]) == ("docker", "ubuntu-24.04-arm")


def test_a_bake_file_keeps_targets_whose_names_are_alike(project):
    for name in ("m2.5", "m2_5", "v1.0", "default"):
        project.recipe(name)
    bake = json.loads(project.cli("matrix", "--format", "bake").stdout)
    assert sorted(bake["group"]["default"]["targets"]) == ["DEFAULT", "m2DOT5", "m2_5", "v1_0"]
    assert len({each["context"] for each in bake["target"].values()}) == 4


def test_a_crash_in_the_drift_workflow_fails_its_job(project):
    project.recipe()
    crash = "import vllm_images.operations.check as c; c.check = lambda *_, **__: 1 / 0"
    start = f"import runpy; runpy.run_path({str(REPO / 'ci/github.py')!r}, run_name='__main__')"
    done = run(sys.executable, "-c", f"{crash}; {start}", "drift", cwd=project.root, code=1)
    assert "ZeroDivisionError" in done.stderr


def test_markdown_keeps_text_as_text(project, tmp_path):
    awkward = "*a* `b` [c](d) <i> &amp; ~~e~~ \\ | _f_ g_h"
    project.patch("p", requires=[{"file": "vllm/__init__.py", "contains": awkward}])
    project.edit("q", "````\n<b>", "x", file="vllm/__init__.py")
    project.recipe("a_b", patches=["p", "q"])
    source = write_files(tmp_path / "__source__|", {"vllm/__init__.py": "`````\n"})
    text = project.cli("check", "--against", source, "--markdown", code=1).stdout
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    detail = project.json("check", "--against", source, code=1)["results"][0]["patches"][0][
        "detail"
    ]
    assert detail in html.unescape(page) and f"<th>{source}</th>" in page
    assert re.findall("<strong>(.*?)<", page) == ["a_b", "FAILS", "blocked", "drifted"]
    assert page.count("<pre>") == 1 and not re.search("<(i|b|em|a|s)[ >]", page)


@pytest.mark.parametrize(
    "damage", [lambda c: b"", lambda c: c[: len(c) // 2], lambda c: c.swapcase()]
)
@pytest.mark.one_in(3)
@pytest.mark.slow
@pytest.mark.network
def test_a_damaged_cache_entry_is_made_again(project, day_zero, tmp_path, damage):
    project.recipe(extends="builtin:mi355x", base=day_zero, serve=None)
    check = ["check", "--against", day_zero, "--against", "vllm==0.30.0"]
    env = {"VLLM_IMAGES_CACHE": str(tmp_path / "cache")}
    before = project.json(*check, env=env)
    entries = list(tmp_path.glob("cache/entries/*"))
    for path in entries:
        path.write_bytes(damage(path.read_bytes()))
    assert len(entries) > 20 and project.json(*check, env=env) == before


def test_the_registry_defaults_to_ghcr_under_a_github_remote(project):
    project.recipe()
    project.commit()
    project.git("remote", "add", "origin", "git@github.com:Some-Team/repo.git")
    assert project.json("matrix")["include"][0]["tags"] == [f"ghcr.io/some-team/{project.name}:t"]


def test_the_workflows_pass_actionlint():
    workflows = sorted((REPO / ".github/workflows").glob("*.yml"))
    assert len(workflows) == 5
    assert run(need("actionlint"), *workflows).stdout == ""
    run(need("shellcheck"), ".ci/run", *(REPO / "ci").glob("*.sh"))
