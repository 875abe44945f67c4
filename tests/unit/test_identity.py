"""The recipe's hash follows the recipe, and nothing else."""

import sys

import pytest

from tests.support.project import REPO, run

SERVE = {"model": "org/model", "args": {"max-model-len": 4096}}
OWN = '{%% extends "Dockerfile.j2" %%}{%% block %s %%}\n%s\n{%% endblock %%}'


@pytest.fixture
def hash_of(project):
    project.edit("fix", "a", "b")

    def find(block="final", step="RUN true", **changed):
        project.write("templates/own.j2", OWN % (block, step))
        usual = {"platform": "linux/amd64", "patches": "fix", "serve": SERVE, "template": "own.j2"}
        project.recipe(**usual | {"install": ["x==1"], "env": {"A": "1"}} | changed)
        return project.plan().recipe_hash

    return find


def test_it_is_the_same_in_every_release(hash_of):
    """Published images carry this value. If it changes, `pull` and `run` refuse them all."""
    assert hash_of() == "43e956b08b6e46d246e9246ed5dae2b3d01bce50cc23bc40e1a8f27e8073d767"


def test_all_that_reaches_the_image_changes_it(hash_of):
    found = [
        hash_of(),
        hash_of(block="before_patches"),
        hash_of(block="after_patches"),
        hash_of(step="RUN false"),
        hash_of(step="USER 0:0"),  # which the built-in template has too, further up
        hash_of(step='LABEL a="b\\\nc"'),
        hash_of(step='LABEL a="b\\\n  c"'),
        hash_of(template=None),
        hash_of(description="Another."),
        hash_of(install=["x==2"]),
        hash_of(env={"A": "2"}),
        hash_of(patches=None),
        hash_of(base="oci:other"),
        hash_of(platform="linux/arm64"),
        hash_of(serve=SERVE | {"source": "/env.sh"}),
    ]
    assert len(set(found)) == len(found)


def test_comments_and_host_settings_do_not(hash_of):
    assert hash_of(step="# only a comment") == hash_of(template=None)
    assert hash_of(run={"shm_size": "1g"}, ci="other") == hash_of()


def test_an_edited_copy_of_an_earlier_template_keeps_its_hash(project, release):
    copy = (release.source / "templates/Dockerfile.j2").read_text()
    project.write("templates/b.j2", f"{copy}ENV OWN=1\n".encode())
    project.recipe(
        "b6", base="a.invalid/b", platform=None, serve={"model": "m"}, template="b.j2", env={"A": 1}
    )
    assert project.plan("b6").recipe_hash.startswith("8faa8")


def test_a_change_to_the_verifier_or_to_check_changes_no_tag(tmp_path):
    def hashes_after(*changed):
        for path in changed:
            path.write_text(f"{path.read_text()}# changed\n")
        code = "import vllm_images as v; print([each.hash for each in v.open_project().plans()])"
        return run(sys.executable, "-c", code, env={"PYTHONPATH": str(tmp_path / "src")}).stdout

    run("cp", "-r", REPO / "src", REPO / "templates", REPO / "recipes", tmp_path)
    package, before = tmp_path / "src/vllm_images", hashes_after()
    apart = [*package.glob("verifier/**/*.py"), *package.glob("check/**/*.py")]
    assert hashes_after(*apart, package / "accelerators.py") == before
    assert hashes_after(package / "runtime/serving/launch.py") != before
