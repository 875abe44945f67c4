import pytest
import yaml

from tests.support.project import run
from vllm_images.catalog.mounts import Mount
from vllm_images.deploy import docker_run
from vllm_images.deploy.service import make_service
from vllm_images.errors import BadInput
from vllm_images.models.places import model_place

MOUNTS = ["~/my models:/models:ro", "My_data:/data"]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("/a", ("/a", "/a", False)),
        ("/a:ro", ("/a", "/a", True)),
        ("/a:/b:rw", ("/a", "/b", False)),
        ("~/a:/b:ro", ("~/a", "/b", True)),
        ("~:/b", ("~", "/b", False)),
        ("models:/b", ("models", "/b", False)),
    ],
)
def test_a_mount_is_read(text, parts):
    assert Mount.parse(text) == parts


@pytest.mark.parametrize("text", ["~/a", "~bob/a:/b", "./a:/b", "a/b:/c", "/a:~/b", "C:/a", "v:ro"])
def test_a_recipe_with_a_wrong_mount_is_refused_at_its_line(project, text):
    project.recipe(run={"mounts": [text]})
    with pytest.raises(BadInput, match=r"t\.yaml:\d+: run\.mounts: .* is not a mount"):
        project.plan()


def test_run_and_the_printed_command_each_mount_the_home_of_their_own_user(project, monkeypatch):
    project.recipe(run={"mounts": MOUNTS})
    monkeypatch.setenv("HOME", "/home/a")
    service = make_service(project.plan(), "images", {})
    assert "/home/a/my models:/models:ro" in docker_run.arguments(service, "x", 0, [])
    script = 'docker() { printf "%s\\n" "$@"; }\n' + docker_run.script(service, [0])
    words = run("sh", "-c", script, env={"HOME": "/home/b c"}).stdout.splitlines()
    assert {"/home/b c/my models:/models:ro", "My_data:/data"} <= set(words)


def test_compose_declares_a_volume_by_its_own_name(project):
    project.recipe(run={"mounts": MOUNTS})
    printed = yaml.safe_load(project.cli("run", "t", "--print", "compose").stdout)
    assert printed["services"]["t"]["volumes"][1:] == MOUNTS
    assert printed["volumes"] == {"My_data": {"name": "My_data"}}


def test_kubernetes_takes_a_volume_as_a_claim_and_asks_for_a_folder_in_place_of_home(project):
    project.recipe(run={"mounts": MOUNTS})
    assert "--mount /HOST:/models" in project.cli("run", "t", "--print", "k8s", code=2).stderr
    printed = project.cli("run", "t", "--print", "k8s", "--mount", "/srv:/models").stdout
    assert next(yaml.safe_load_all(printed))["spec"]["template"]["spec"]["volumes"][2:] == [
        {"name": "host-0", "hostPath": {"path": "/srv"}},
        {"name": "host-1", "persistentVolumeClaim": {"claimName": "my-data"}},
    ]


def test_a_model_is_looked_for_under_home_but_not_in_a_volume(project, monkeypatch):
    def place(model):
        project.recipe(serve={"model": model}, run={"mounts": MOUNTS})
        recipe = project.plan().recipe
        return model_place(recipe, recipe.server, project.root)

    monkeypatch.setenv("HOME", "/home/a")
    found = place("/models/m")
    assert (str(found.folder), found.key.name) == ("/home/a/my models/m", "~/my models/m")
    assert "in the Docker volume My_data" in place("/data/m").unreadable
