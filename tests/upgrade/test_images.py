"""Images that the first release published, and projects with its kind of template."""

import json
import os
import re

import pytest

from tests.fixtures.bases import package
from tests.fixtures.registry import publish
from tests.fixtures.release import THIRD
from tests.support.project import NO_ENGINE, REPO, ProjectFolder, cli, run
from tests.upgrade.test_interface import shape
from vllm_images import open_project

SERVE = {
    "model": "org/model",
    "args": {"tensor-parallel-size": 2, "enable-prefix-caching": True},
    "speculative": {"method": "ngram", "num_speculative_tokens": 3},
}
NOTE = "this image was built from the same recipe and base by another release of vllm-images"
EXTENDING = """\
{% extends "Dockerfile.j2" %}
{% block before_patches %}
RUN echo {{ target }} {{ patch_names | join }} > /own
{% endblock %}
{% block final %}
LABEL own.digest="$BASE_DIGEST"
{% endblock %}
"""


def write_project(project, base, registry, **more):
    project.write("vllm-images.yaml", f"name: {project.name}\nregistry: {registry}\n")
    project.edit("fix", "'old'", "'new'")
    usual = {"base": base, "patches": "fix", "serve": SERVE, "run": {"network": "none"}}
    project.recipe(**usual | more)


@pytest.fixture(scope="module")
def published(docker, release, registry, published_base, tmp_path_factory):
    project = ProjectFolder(tmp_path_factory.mktemp("published"))
    write_project(project, published_base, registry)
    release.cli(project, "lock")
    project.then = release.cli(project, "build", "t", "--builder", "embedded", "--push").stdout
    project.then = project.then.split()[0]
    docker("pull", project.then)
    project.now = project.build("--builder", "embedded", "--tag", f"{project.name}:now")["tags"][0]
    return project


def test_inspect_check_and_verify_read_its_image(release, published):
    for command, env in (
        (["inspect", published.then], {}),
        (["inspect", published.then], NO_ENGINE),
        (["check", "--against", published.then], {}),
    ):
        then = json.loads(release.cli(published, *command, "--json", env=env).stdout)
        now = published.json(*command, env=env)
        assert shape(then) <= shape(now)
        assert then.get("patches") == now.get("patches")
    assert now["results"][0]["patches"][0]["state"] == "present"
    verify = ["verify", "t", "--image", published.then]
    now = published.json(*verify, code=1)  # a stand-in's vLLM has no parser
    assert shape(json.loads(release.cli(published, *verify, "--json", code=1).stdout)) <= shape(now)
    assert [each["ok"] for each in now["checks"]] == [True, True, False]


def test_its_image_pulls_and_runs_by_name_as_the_error_says(published, tmp_path):
    said = published.cli("pull", "t", code=1).stderr
    moving = re.search(r"`pull --any-plan` or `vllm-images run (\S+)`", said)[1]
    assert published.cli("pull", "t", "--any-plan").stdout.strip() == moving
    started = published.cli("run", moving, "--network", "none", "--model-cache", tmp_path)
    assert json.loads(started.stdout)["argv"] == published.plan().command


@pytest.mark.parametrize("locked", [True, False])
@pytest.mark.one_in(3)
def test_pull_and_run_take_a_later_image_with_a_note_until_the_recipe_changes(
    docker, builder, later_release, project, registry, published_base, tmp_path, locked
):
    release = later_release
    write_project(project, published_base, registry)
    if locked:
        release.cli(project, "lock")
    tags = release.cli(project, "build", "t", "--builder", builder, "--push").stdout.split()
    docker("rmi", *tags, code=None)
    assert NOTE in project.cli("pull", "t").stderr
    assert docker.settings(tags[1]) and docker.tags(tags[1].rpartition(":")[0]) == ["t"]
    started = project.cli("run", "t", "--model-cache", tmp_path)
    assert NOTE in started.stderr and json.loads(started.stdout)["argv"] == project.plan().command
    project.edit("fix", "'old'", "'newer'")  # which no label shows
    for command in (["pull", "t"], ["run", "t", "--model-cache", tmp_path]):
        assert NOTE not in project.cli(*command, code=1).stderr
    assert "does not match the recipe t" in project.cli("inspect", "t").stderr


def test_a_later_image_is_found_after_the_moving_tag_has_gone_on(
    docker, later_release, project, registry, standins
):
    release = later_release
    publish(
        standins.base(package(standins.system.site)), base := f"{registry}/{project.name}/base:1"
    )
    write_project(project, base, registry)
    release.cli(project, "lock")
    push = ["build", "t", "--builder", "embedded", "--push"]
    wanted = release.cli(project, *push).stdout.split()[0]
    write_project(project, base, registry, env={"LATER": "1"})
    release.cli(project, *push)
    write_project(project, base, registry)
    assert project.cli("pull", "t").stdout.strip() == wanted
    publish(standins.base(package(standins.system.site) | {"/moved": ""}), base)
    project.cli("lock", "--update")
    assert "is not published" in project.cli("pull", "t", code=1).stderr


@pytest.mark.one_in(3)
def test_a_later_image_with_own_steps_counts_only_while_those_are_the_same(
    engine, later_release, project, registry, published_base
):
    release = later_release
    write_project(project, published_base, registry, template="own.j2")
    project.write("templates/own.j2", EXTENDING)
    on_docker = {
        "DOCKER_HOST": os.environ.get("TEST_ENGINE_DOCKER", os.environ.get("DOCKER_HOST", ""))
    }
    release.cli(project, "build", "t", "--push", env=on_docker)
    assert NOTE in project.cli("pull", "t").stderr
    assert NOTE in project.cli("verify", "t", code=1).stderr
    project.write("templates/own.j2", EXTENDING.replace("/own", "/other"))
    assert "is out of date" in project.cli("pull", "t", code=1).stderr


def test_a_later_release_will_take_todays_image(
    docker, project, registry, published_base, tmp_path
):
    write_project(project, published_base, registry)
    project.cli("lock")
    today = project.build("--builder", "embedded", "--push", "--no-move")["tags"][0]
    run("cp", "-r", REPO / "src", REPO / "templates", REPO / "recipes", tmp_path)
    for name in ("src/vllm_images/runtime/__init__.py", "templates/Dockerfile.j2"):
        (tmp_path / name).write_text(f"# later\n{(tmp_path / name).read_text()}")
    done = project.cli("pull", "t", env={"PYTHONPATH": str(tmp_path / "src")})
    assert done.stdout.strip() == today and NOTE in done.stderr
    assert NOTE not in project.cli("pull", "t").stderr


def test_the_launcher_keeps_every_option(docker, published):
    script = """
    echo 'max-num-seqs: 4' > /tmp/config.yaml
    try() { /opt/vllm-images/serve --print-command "$@"; echo "exit $?"; }
    try
    try --max_model_len 4096 -tp 4 --no-enable-prefix-caching
    try --speculative-config.num_speculative_tokens 1
    try --spec-method eagle3 --spec-model org/draft --spec-tokens 2
    try --unset speculative-config
    try --unset speculative-config.method
    try --unset nothing
    try --config /tmp/config.yaml
    try other/model
    try --model other/model
    try vllm serve other/model
    try vllm bench latency
    for step in check confirm; do /opt/vllm-images/patch $step fix; echo "exit $?"; done
    /opt/vllm-images/health; echo "exit $?"
    cat /opt/vllm-images/{image.json,changes.diff}
    """
    then, now = (
        docker.run(image, "bash", "-c", script).stdout for image in (published.then, published.now)
    )
    assert then == now and then.count("exit 0") == 13
    then, now = (
        json.loads(docker.run(image, "cat", "/opt/vllm-images/record.json").stdout)
        for image in (published.then, published.now)
    )
    assert then.items() <= now.items()


def test_its_image_serves_as_a_base(docker, builder, published, project, registry):
    write_project(project, published.then, registry)
    image = project.build("--builder", builder)["tags"][0]
    assert docker.python(image, "import vllm.a; print(vllm.a.VALUE)") == "new"
    assert docker.started(image)["argv"] == project.plan().command


def test_a_template_that_extends_ours_still_builds(
    docker, release, project, registry, published_base
):
    write_project(project, published_base, registry, template="own.j2")
    project.write("templates/own.j2", EXTENDING)
    release.cli(project, "render")
    built = project.build()
    assert docker.run(built["tags"][0], "cat", "/own").stdout == "t fix\n"
    assert docker.settings(built["tags"][0])["Labels"]["own.digest"] == built["base_digest"]


def test_an_edited_copy_of_its_template_still_builds(
    docker, release, project, registry, published_base
):
    write_project(project, published_base, registry, env={"A": "1"})
    copy = (release.source / "templates/Dockerfile.j2").read_text()
    project.write("templates/Dockerfile.j2", copy)
    project.build("--builder", "embedded")  # as long as it adds nothing
    project.write("templates/Dockerfile.j2", f"{copy}\nENV OWN=1\n")
    env = docker.started(project.build()["tags"][0])["env"]
    assert (env["A"], env["OWN"]) == ("1", "1")


def test_its_image_serves_with_no_project_and_says_what_it_lacks(
    docker, each_release, project, registry, published_base, tmp_path
):
    write_project(project, published_base, registry, env={"A": "1"})
    image = each_release.cli(project, "build", "t", "--builder", "embedded", "--push").stdout
    image = image.split()[0]
    shown = json.loads(cli("show", image, "--json", cwd=tmp_path).stdout)
    is_labelled = each_release.commit == THIRD
    assert shown["command"] == project.plan().command
    assert ("evidence" in shown["not_recorded"]) != is_labelled
    started = cli("run", image, "--network", "none", "--model-cache", tmp_path, cwd=tmp_path)
    assert json.loads(started.stdout)["argv"] == shown["command"]
    assert ("does not record its `run` settings" in started.stderr) != is_labelled
    found = open_project(project.root).diff(image, "t")
    assert not found.changes
    assert is_labelled or {"run", "packages", "vllm"} <= found.not_compared.keys()
    (listed,) = open_project(project.root).list_published().as_json()["targets"]
    assert (listed["model"], listed["date"]) == ("org/model", None)
