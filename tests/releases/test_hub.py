"""The real hub, asked only for a model that it is known to serve."""

from tests.support.project import REPO
from vllm_images.catalog.project import ProjectFiles
from vllm_images.workspace import Workspace


def test_the_cpu_recipe_states_what_the_hub_says(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("VLLM_IMAGES_CACHE", str(tmp_path))  # or other tests would find it there
    workspace = Workspace(ProjectFiles(REPO))
    model = workspace.served([workspace.catalog.recipe("cpu")])["cpu"].model
    assert (model.cause, model.contradictions) == ("", ())
    assert model.config["num_attention_heads"] == 9
