"""What is remembered, in a record or a lock, counts only for what it describes."""

import json

import pytest

from tests.fixtures.bases import package
from tests.fixtures.registry import publish
from tests.support.parity import build_both

VALUE = "import vllm.a; print(vllm.a.VALUE)"


def with_step(docker, project, image, step):
    project.write("above/Dockerfile", f"FROM {image}\nRUN {step}\n")
    docker(
        "build",
        "--network",
        "none",
        "--tag",
        f"{project.name}-above:1",
        project.root / "above",
        env={"DOCKER_BUILDKIT": "0"},
    )
    return f"{project.name}-above:1"


@pytest.mark.parametrize(
    ("reinstalled", "patches", "states"),
    [("old", ["fix"], ["needed"]), ("old", [], []), ("new", ["fix"], ["present"])],
)
@pytest.mark.one_in(3)
def test_a_parents_record_is_not_believed_once_its_files_are_replaced(
    docker, project, standins, small_base, reinstalled, patches, states
):
    project.edit("fix", "'old'", "'new'")
    project.recipe(base=small_base, patches="fix")
    parent = project.build("--builder", "embedded")["tags"][0]
    step = f"echo \"VALUE = '{reinstalled}'  # upstream\" > {standins.system.site}/vllm/a.py"
    above = with_step(docker, project, parent, step)
    assert "a.py has changed since it was patched" in docker.run(above).stderr
    project.recipe(base=above, patches=patches)
    assert "patch fix have been replaced" in project.cli("check").stdout
    image, built = build_both(docker, project)
    assert [each["state"] for each in built["patches"]] == states
    assert docker.python(image, VALUE) == ("new" if patches else "old")
    assert "warning" not in docker.run(image).stderr


def test_a_parents_plugin_and_scripts_are_kept(docker, project, standins):
    scripts = {"/one.sh": "export A=1\n", "/two.sh": "export B=$A-2\n"}
    project.patch("mine", {"p.py": "def register(): pass\n"}, plugin="p.py")
    base = standins.base(package(standins.system.site) | scripts)
    project.recipe(base=base, patches="mine", serve={"model": "m", "source": "/one.sh"})
    parent = project.build("--builder", "embedded", "--tag", f"{project.name}:parent")["tags"][0]
    project.recipe(
        base=parent, env={"VLLM_PLUGINS": "other"}, serve={"model": "m", "source": "/two.sh"}
    )
    child, _ = build_both(docker, project)
    project.recipe(base=child)
    for image in (child, project.build("--builder", "embedded")["tags"][0]):
        env = docker.started(image)["env"]
        assert (env["B"], env["VLLM_PLUGINS"]) == ("1-2", "other,vllm_images_plugin_mine")


def test_an_index_is_used_only_for_its_own_digest_and_is_mended(
    docker, project, registry, standins, tmp_path
):
    site, base = standins.system.site, f"{registry}/{project.name}/base:1"
    lower = standins.layer(package(site))
    old = publish(standins.base(lower), base)
    project.edit("fix", "'old'", "'new'")
    project.recipe(base=base, patches="fix")
    project.cli("lock")
    new = publish(
        standins.base(lower, {f"{site}/vllm/a.py": "VALUE = 'old' + ' and newer'\n"}), base
    )
    lock = project.root / "vllm-images.lock"
    written = lock.read_text()
    # A bot may change only the pin, or every mention of the digest.
    for mend, before in (([], "digest: "), (["--update"], "")):
        lock.write_text(written.replace(before + old, before + new))
        done = project.cli("build", "t", "--builder", "embedded")
        assert "every layer is read" in done.stderr
        assert docker.python(done.stdout.split()[0], VALUE) == "new and newer"
        project.cli("lock", *mend)
        assert "every layer is read" not in project.cli("check").stderr


def test_every_recipe_on_a_base_is_indexed(project, standins):
    base = standins.base(package(standins.system.site) | package("/overlay", "VALUE = 'new'\n"))
    project.edit("fix", "'old'", "'new'")
    project.recipe("plain", base=base, patches="fix")
    project.recipe("overlaid", base=base, patches="fix", env={"PYTHONPATH": "/overlay"})
    project.cli("lock")
    done = project.cli("check", "--json")
    assert "every layer is read" not in done.stderr
    states = [each["patches"][0]["state"] for each in json.loads(done.stdout)["results"]]
    assert states == ["present", "needed"]
