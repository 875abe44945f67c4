"""A recipe's labels, and the label that names the project's repository."""

import pytest

from tests.support.project import NOWHERE, open_workspace
from vllm_images import BadInput, open_project
from vllm_images.catalog.settings import web_address

PAGE = "https://github.com/Team/images"


def test_labels_are_text_that_merges_and_changes_the_image(project):
    project.recipe()
    project.write("recipes/a.yaml", "extends: t\nlabels: {v: 1.10, on: yes, team: x}")
    project.write("recipes/b.yaml", "extends: a\nlabels: {team: null}")
    project.write("recipes/c.yaml", "extends: t\nlabels: {on: yes, v: 1.10}")
    labels = project.plan("b").config.labels
    assert (labels["v"], labels["on"], "team" in labels) == ("1.10", "yes", False)
    before = project.plan("c")
    project.write("recipes/c.yaml", "extends: t\nlabels: {v: 1.10, on: yes}")
    assert project.plan("c").hash == before.hash
    project.write("recipes/c.yaml", "extends: t\nlabels: {v: 1.1, on: yes}")
    assert project.plan("c").recipe_hash != before.recipe_hash


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"vllm-images.plan": "x"}, "label is reserved"),
        ({"org.opencontainers.image.base.digest": "x"}, "label is reserved"),
        ({"org.opencontainers.image.source": "x"}, "vllm-images.yaml"),
        ({"a b": "x"}, "not a label's key"),
        ({"a": "x\nRUN true"}, "one plain line"),
        ({"a": "hf_" + "a" * 34}, "credential"),
        ({"a": ["x"]}, "must be text"),
    ],
)
def test_bad_labels_are_refused_with_their_line(project, labels, message):
    project.recipe(labels=labels)
    with pytest.raises(BadInput, match=rf"t\.yaml:\d+: .*{message}"):
        project.plan()


@pytest.mark.parametrize(
    ("remote", "page"),
    [
        ("git@github.com:Team/images.git", PAGE),
        ("git@github.com-work:Team/images", PAGE),
        ("ssh://git@ssh.github.com:443/Team/images.git/", PAGE),
        ("https://me:s3c/r@t@github.com/Team/images.git?token=s3cret", PAGE),
        ("https://git.example.com:8443/a/b/c.git", "https://git.example.com:8443/a/b/c"),
        ("/srv/git/images.git", ""),
        ("../images.git", ""),
        ("file://host.example/srv/images.git", ""),
        ("alias:team/images", ""),
    ],
)
def test_a_remote_becomes_its_page(remote, page):
    assert web_address(remote) == page


def test_a_tag_under_another_owner_names_that_owners_remote(project, small_base):
    project.recipe(base=small_base, serve=None, command=["true"])
    project.git("init", "-q")
    project.git("remote", "add", "fork", "git@github.com:me/images.git")
    project.git("remote", "add", "origin", f"{PAGE}.git")
    output = project.root / "t.tar"
    workspace = open_project(project.root, registry=NOWHERE)
    workspace.build("t", tag="ghcr.io/me/x:1", output=output, builder="embedded")
    assert b'image.source":"https://github.com/me/images"' in output.read_bytes()


def test_the_source_follows_the_clone_and_no_file_or_tag_does(project):
    project.recipe()
    before = project.plan()
    project.git("init", "-q")
    project.git("remote", "add", "fork", "git@github.com:me/images.git")
    project.git("remote", "add", "origin", f"{PAGE}.git")
    assert open_workspace(project.root).source_url == PAGE
    forked = open_workspace(project.root, registry="ghcr.io/me")
    assert forked.source_url == "https://github.com/me/images"
    assert (project.plan().files, project.plan().hash) == (before.files, before.hash)
    assert (
        open_project(project.root, registry="ghcr.io/me").matrix(form="bake")["target"]["t"][
            "args"
        ]["VLLM_IMAGES_SOURCE"]
        == forked.source_url
    )
    for stated in ("https://example.com/a/b", ""):
        project.write("vllm-images.yaml", f"source: '{stated}'")
        assert open_workspace(project.root).source_url == stated
