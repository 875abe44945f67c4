"""A base's layers are read at most once: in one run, and by anyone after a lock and a publish."""

import collections
import os

import pytest
import requests

from tests.fixtures.bases import package
from tests.fixtures.registry import digest_of_tag, publish
from tests.support.project import NO_ENGINE, REPO, run
from tests.support.servers import serving
from vllm_images.oci.layout import open_layout
from vllm_images.oci.push import push
from vllm_images.oci.reference import Reference


class Runner:
    """Each command has an empty cache, and the base is in another registry than the images."""

    def __init__(self, project, home, registry, layers, tmp_path):
        self.project, self.home, self.layers, self.tmp_path = project, home, layers, tmp_path
        self.repository = f"{registry}/{project.name}"

    def __call__(self, *arguments, **options):
        self.home.seen.clear()
        env = NO_ENGINE | {"VLLM_IMAGES_CACHE": str(self.tmp_path / os.urandom(4).hex())}
        return self.project.cli(*arguments, env=env, **options)

    @property
    def reads(self):
        """How often the layer that was downloaded most often was, in the last command."""
        asked = collections.Counter(
            p.rpartition("/")[2] for m, p, _ in self.home.seen if m == "GET"
        )
        return max(asked[layer.digest] for layer in self.layers)

    def summary(self):
        host, _, name = self.repository.partition("/")
        tags = requests.get(f"http://{host}/v2/{name}/tags/list").json().get("tags") or []
        return next((f"{self.repository}:{tag}" for tag in tags if tag.startswith("_base-")), None)


@pytest.fixture
def runner(project, registry, standins, tmp_path):
    site = standins.system.site
    extra = {f"{site}/vllm/tuned.json": '{"block": 16}\n', f"{site}/vllm/other.txt": "old\n"}
    layout = standins.base(package(site) | extra, {"/etc/own": project.name})
    publish(layout, f"{registry}/{project.name}-home/base:1")
    with serving(lambda request: request.reply(*request.ask(registry))) as home:
        project.edit("fix", "'old'", "'new'")
        project.edit("tune", "16", "32", file="vllm/tuned.json")
        base = f"{home.address}/{project.name}-home/base:1"
        project.recipe(base=base, patches=["fix", "tune"])
        project.write("vllm-images.yaml", f"name: {project.name}\nregistry: {registry}\n")
        yield Runner(project, home, registry, open_layout(layout, REPO, None).layers, tmp_path)


def test_an_unlocked_publish_to_another_registry_downloads_each_layer_once(runner):
    tag = runner("build", "t", "--push").stdout.split()[0]
    assert runner.reads == 1 and runner.summary() is None
    assert "PASS" in run("crane", "validate", "--remote", tag).stdout


def test_an_upload_that_breaks_while_its_layer_is_read_is_made_good(runner, registry):
    broken = set()

    def answer(request):
        is_upload = request.command in ("PUT", "PATCH") and "/blobs/" in request.path
        if is_upload and len(broken) < 2:
            broken.add(request.path)
            request.rfile.read(1)
            request.close_connection = True
        else:
            request.reply(*request.ask(registry))

    with serving(answer) as far:
        runner("build", "t", "--push", "--registry", far.address)
    assert len(broken) == 2
    assert "PASS" in run("crane", "validate", "--remote", f"{runner.repository}:t").stdout


def test_after_a_lock_and_a_publish_nobody_reads_a_layer(runner, project):
    runner("lock")
    assert runner.reads == 1 and runner.summary() is None
    runner("build", "t", "--push")
    assert runner.reads == 1 and runner.summary()

    project.edit("fix", "'old'", "'newer'")
    project.write("recipes/note", "text")
    recipe = project.root / "recipes/t.yaml"
    recipe.write_text(recipe.read_text().replace("{", '{"files": {"/etc/note": "note"},', 1))
    for command in (["check"], ["patch", "edit", "fix"], ["build", "t", "--push"]):
        said = runner(*command).stderr
        assert runner.reads == 0 and "every layer" not in said
    assert "'newer'" in (project.root / ".work/fix/vllm/a.py").read_text()
    aside = runner("build", "t", "--push", "--tag", f"{runner.repository}-aside:1")
    assert "reading layer" not in aside.stderr
    summarised = digest_of_tag(f"{runner.repository}:t")
    (project.root / "vllm-images.lock").unlink()
    runner("build", "t", "--push", "--tag", f"{runner.repository}:unlocked")
    assert digest_of_tag(f"{runner.repository}:unlocked") == summarised


def test_a_summary_that_is_wrong_unreachable_or_lacks_a_file_only_costs_a_read(
    runner, project, small_base
):
    runner("lock")
    runner("build", "t", "--push")
    tag, sound = runner.summary(), digest_of_tag(runner.summary())
    push(open_layout(small_base, REPO, None), Reference.parse(tag))
    assert "cannot be used" in runner("check").stderr and runner.reads == 1
    project.edit("fix", "'old'", "'newer'")
    runner("build", "t", "--push")
    assert digest_of_tag(tag) == sound

    assert "cannot be used" in runner("check", "--registry", "127.0.0.1:1").stderr
    project.edit("tune", "old", "new", file="vllm/other.txt")
    assert "needed" in runner("check").stdout and runner.reads == 1


def test_an_image_does_not_wait_for_the_summary_and_a_one_off_tag_gets_none(
    runner, project, registry
):
    project.recipe(base=f"{registry}/{project.name}-home/base:1", patches=["fix", "tune"])
    runner("lock")
    runner("build", "t", "--push", "--tag", f"{runner.repository}:once")
    assert runner.summary() is None
    project.edit("fix", "'old'", "'newer'")
    with serving(lambda request: request.reply(*request.ask(registry))) as front:
        project.recipe(base=f"{front.address}/{project.name}-home/base:1", patches=["fix", "tune"])
        runner("lock")
        front.seen.clear()
        runner("build", "t", "--push", "--registry", front.address)
    paths = [path for method, path, _ in front.seen if method in ("GET", "PUT")]
    moved = paths.index(f"/v2/{project.name}/manifests/t")
    uploads = [path for method, path, _ in front.seen if method == "PUT"]
    assert runner.summary() and "/manifests/" in uploads[-1] and uploads[-1] != paths[moved]
