"""How many accelerators a service asks for, and of which kind."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from vllm_images import open_project
from vllm_images.capture.script import Script
from vllm_images.catalog.flag_view import Flags
from vllm_images.catalog.recipe_schema import Run
from vllm_images.check.flags.rules import broken_rules
from vllm_images.deploy.service import make_service
from vllm_images.errors import BadInput, Failure
from vllm_images.importing.from_command import Given
from vllm_images.operations.move_in import MoveIn
from vllm_images.progress import SILENT
from vllm_images.running.host import require_host

SERVE = {"model": "org/model", "args": {"tensor-parallel-size": 4}}
RUN = {"accelerators": 4, "resource": "amd.com/gpu", "devices": ["/dev/card{n}"]}


def pod(root, **options):
    spec = next(yaml.safe_load_all(open_project(root).deployment("t", "k8s", **options)))["spec"]
    return spec.get("template") or spec["leaderWorkerTemplate"]["leaderTemplate"]


def limits(root, **options):
    return pod(root, **options)["spec"]["containers"][0].get("resources", {}).get("limits")


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"arguments": ["-tp", "8"]}, 8),
        ({"arguments": ["--unset", "tensor-parallel-size"]}, 1),
        ({"arguments": ["-pp", "2", "-dp", "2", "--nnodes", "2"]}, 8),
        ({"arguments": ["-dp", "8", "--data-parallel-size-local", "2"]}, 8),
        ({"arguments": ["-tp", "2"], "env": ["HIP_VISIBLE_DEVICES=2,3"]}, 4),
        ({"arguments": ["vllm", "bench", "latency", "-tp", "1"]}, 4),
        ({"profile": "half"}, 2),
        ({"profile": "stated"}, 3),
        ({"profile": "stated", "arguments": ["-tp", "8"]}, 8),
    ],
)
def test_every_format_follows_the_parallel_sizes(project, options, count):
    half = {"args": {"tensor-parallel-size": 2}}
    profiles = {"half": half, "stated": half | {"run": {"accelerators": 3}}}
    project.recipe(serve=SERVE, run=RUN, profiles=profiles)
    opened = open_project(project.root)
    assert limits(project.root, **options) == {"amd.com/gpu": count}
    assert f"#SBATCH --gpus-per-node={count}\n" in opened.deployment("t", "slurm", **options)
    for form in ("docker", "compose", "apptainer"):
        text = opened.deployment("t", form, **options)
        assert f"/dev/card{count - 1}" in text and f"/dev/card{count}" not in text


@pytest.mark.parametrize(
    ("command", "base", "wanted"),
    [
        ("vllm serve m -tp 8", "vllm-openai:", {"nvidia.com/gpu": 8}),
        ("vllm serve m", "vllm-openai:", {"nvidia.com/gpu": 1}),
        ("VLLM_ROCM_USE_AITER=1 vllm serve m -tp 2", "-rocm:", {"amd.com/gpu": 2}),
        ("vllm serve m --attention-backend ROCM_ATTN", "-rocm:", {"amd.com/gpu": 1}),
        ("HCCL_BUFFSIZE=1 vllm serve m -tp 4 -dp 4", "-ascend:", {"huawei.com/Ascend910": 16}),
        ("VLLM_CPU_KVCACHE_SPACE=1 vllm serve m -tp 2", "-cpu:", None),
        ("docker run --device /dev/kfd a.invalid/b m -tp 4", "a.invalid", {"amd.com/gpu": 4}),
        ("docker run --gpus all a.invalid/rocm m", "a.invalid", {"amd.com/gpu": 1}),
        ("docker run --runtime nvidia a.invalid/b m -tp 2", "a.invalid", {"nvidia.com/gpu": 2}),
        ("docker run --device nvidia.com/gpu=all a.invalid/b m", "a.inv", {"nvidia.com/gpu": 1}),
    ],
)
def test_a_new_recipe_asks_for_the_commands_accelerators(tmp_path, command, base, wanted):
    MoveIn(tmp_path, "t", None, Script(Path()), SILENT).command(Given.read(command))
    assert base in open_project(tmp_path).plan("t").base
    assert limits(tmp_path) == wanted


def test_kubernetes_is_refused_if_the_accelerator_has_no_name(tmp_path):
    MoveIn(tmp_path, "t", "a.invalid/b", Script(Path()), SILENT).command(
        Given.read("vllm serve m -tp 8")
    )
    with pytest.raises(BadInput, match=r"needs 8 accelerator.*run\.resource"):
        limits(tmp_path)


def test_kubernetes_gets_a_registrys_login_and_time_to_load(project):
    project.recipe(env={"VLLM_ENGINE_READY_TIMEOUT_S": 7200}, run={"pull_secrets": "team"})
    spec = next(yaml.safe_load_all(open_project(project.root).deployment("t", "k8s")))["spec"]
    probe = spec["template"]["spec"]["containers"][0]["startupProbe"]
    assert (
        spec["progressDeadlineSeconds"] > probe["failureThreshold"] * probe["periodSeconds"] >= 7200
    )
    assert spec["template"]["spec"]["imagePullSecrets"] == [{"name": "team"}]
    assert pod(project.root, pull_secrets=["mine"])["spec"]["imagePullSecrets"] == [
        {"name": "mine"}
    ]


def test_a_claim_may_take_the_place_of_the_nodes_model_cache(project):
    project.recipe(run={"mounts": ["models:/cache/huggingface"]})
    assert pod(project.root)["spec"]["volumes"][1:] == [
        {"name": "host-0", "persistentVolumeClaim": {"claimName": "models"}}
    ]
    assert open_project(project.root).deployment("t", "docker").count(":/cache/huggingface") == 1


def test_an_nvidia_gpu_under_wsl2_is_accepted(project, monkeypatch, tmp_path):
    project.recipe(run={"gpus": True})
    service = make_service(project.plan(), "images", {"model_cache": tmp_path / "cache"})
    engine, present = SimpleNamespace(client=list, is_local=True), [str(tmp_path)]
    monkeypatch.setattr(os.path, "exists", present.__contains__)
    with pytest.raises(Failure, match="/dev/nvidiactl"):
        require_host(service, None, engine)
    present.append("/dev/dxg")
    require_host(service, None, engine)
    assert (tmp_path / "cache").is_dir()


@pytest.mark.parametrize("form", ["docker", "compose"])
def test_the_ascend_devices_that_are_named_are_passed(project, form):
    run = {"devices": ["/dev/davinci{n}"]}
    project.recipe(serve=SERVE, run=run, env={"ASCEND_RT_VISIBLE_DEVICES": "4,5,7,6"})
    text = open_project(project.root).deployment("t", form)
    assert [n for n in range(8) if f"/dev/davinci{n}" in text] == [4, 5, 6, 7]
    assert "ASCEND_RT_VISIBLE_DEVICES=0,1,3,2" in text  # as the container numbers them


@pytest.mark.parametrize("second", [["--profile", "b"], ["--", "--profile", "b"]])
def test_two_profiles_are_refused(project, second):
    project.recipe(profiles={"a": {"args": {"seed": 1}}, "b": {"args": {"seed": 2}}})
    said = project.cli("run", "t", "--print", "docker", "--profile", "a", *second, code=2).stderr
    assert "both a and b" in said


@pytest.mark.parametrize(
    ("flags", "is_refused"),
    [
        ({"data-parallel-size-local": 4}, True),
        ({"data-parallel-size-local": 2}, False),
        ({"data-parallel-backend": "mp"}, True),
        ({"data-parallel-backend": "ray"}, False),
        ({"data-parallel-rank": 1}, False),
    ],
)
def test_check_counts_the_replicas_on_this_node_as_run_does(flags, is_refused):
    found = list(broken_rules(Flags({"data-parallel-size": 4} | flags), Run(accelerators=2), False))
    assert ["needs 4 accelerators" in each.message for each in found] == [True] * is_refused


@pytest.mark.parametrize(
    ("command", "base", "chip"),
    [
        ("vllm serve m", "quay.io/ascend/vllm-ascend:v0.23.0-a3", "ascend-a3"),
        ("vllm serve m", "quay.io/ascend/vllm-ascend:v0.23.0", "ascend-a2"),
        ("vllm serve m", "quay.io/ascend/vllm-ascend:v0.23.0-310p", None),
        ("PYTORCH_ROCM_ARCH=gfx950 vllm serve m", None, "mi355x"),
        ("PYTORCH_ROCM_ARCH=gfx942 vllm serve m", None, None),
        ("TORCH_CUDA_ARCH_LIST=12.1a vllm serve m", "vllm/vllm-openai:v0.35.0", "gb10"),
        ("vllm serve m", "a3.invalid/rocm/vllm:mi325x", "mi325x"),
        ("vllm serve m", "vllm/vllm-openai:a3", None),
    ],
)
def test_a_new_recipe_names_its_chip_where_that_can_be_told(tmp_path, command, base, chip):
    MoveIn(tmp_path, "t", base, Script(Path()), SILENT).command(Given.read(command))
    assert open_project(tmp_path).plan("t").recipe.values.run.chip == chip


def test_a_chip_is_in_no_recipes_hash_and_a_misspelt_one_is_refused(project):
    project.recipe()
    before = project.plan().recipe_hash
    project.recipe(run={"chip": "MI300X"}, ci={"verify": "dry"})
    assert (project.plan().recipe_hash, project.plan().recipe.values.run.chip) == (before, "mi300x")
    assert open_project(project.root).matrix()["include"][0]["verify"] == "dry"
    project.recipe(run={"chip": "mi355"})
    with pytest.raises(BadInput, match=r"t.yaml:\d+.*did you mean mi355x"):
        project.plan()


@pytest.mark.parametrize(
    ("chip", "key", "value"),
    [
        ("mi300x", "gpus", True),
        ("mi355x", "resource", "nvidia.com/gpu"),
        ("h100", "devices", ["/dev/infiniband", "/dev/kfd"]),
        ("ascend-a2", "gpus", True),
    ],
)
def test_another_vendors_devices_than_the_chips_are_an_error(project, small_base, chip, key, value):
    project.recipe(base=small_base, run={"chip": chip, key: value})
    (result,) = project.json("check", code=1)["results"]
    assert f"run.{key}" in [e["subject"] for e in result["problems"] if e["severity"] == "error"]
    said = project.cli("run", "t", "--print", "docker", code=2).stderr
    assert "recipes/t.yaml:" in said and f"but {chip} is a" in said
