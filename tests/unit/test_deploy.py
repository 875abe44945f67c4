import json
import re
import shlex

import kubernetes_validate
import pytest
import yaml

from tests.support.project import AWKWARD, NOWHERE, REPO, after, cli
from vllm_images import open_project
from vllm_images.catalog.recipe_schema import Run
from vllm_images.deploy.formats import FOR_THE_JUDGES, FORMATS

TARGETS = sorted(path.stem for path in (REPO / "recipes").glob("*.yaml"))


def manifests(target, *more):
    return list(yaml.safe_load_all(cli("run", target, "--print", "k8s", *more).stdout))


def validate(manifest):
    kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_kubernetes_output_is_valid_and_sets_shm_and_no_service_links(target):
    workload, *others = manifests(target)
    if workload["kind"] == "LeaderWorkerSet":  # a custom resource; its pods have a schema
        pods = [
            workload["spec"]["leaderWorkerTemplate"][f"{role}Template"]
            for role in ("leader", "worker")
        ]
        others += [{"apiVersion": "v1", "kind": "PodTemplate", "template": pod} for pod in pods]
    else:
        pods, others = [workload["spec"]["template"]], [workload, *others]
    for manifest in others:
        validate(manifest)
    for pod in pods:
        assert pod["spec"]["enableServiceLinks"] is False
        assert pod["spec"]["volumes"][0]["emptyDir"]["medium"] == "Memory"
        assert pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] == "/dev/shm"


def test_a_moving_tag_in_a_registry_is_always_pulled():
    pods = [
        manifests("cpu", *more)[0]["spec"]["template"]
        for more in (["--registry", "ghcr.io/x"], ["--image", f"{NOWHERE}/y:cpu-0123"])
    ]
    assert [pod["spec"]["containers"][0].get("imagePullPolicy") for pod in pods] == ["Always", None]


def test_the_validator_can_fail():
    deployment = manifests("cpu")[0]
    deployment["spec"]["replica"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(deployment)


def test_kubernetes_arguments_survive_its_expansion():
    given = [
        "--x-config",
        json.dumps({"a": AWKWARD}, ensure_ascii=False),
        "--y",
        "y",
        "--port",
        "9000",
    ]
    deployment, service = manifests("mi355x", "--", *given)
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    # Kubernetes reads $$ as $, and $(Z) as the variable's value.
    expanded = [
        re.sub(r"\$\$|\$\(Z\)", lambda m: "$" if m[0] == "$$" else "!", each)
        for each in container["args"]
    ]
    assert expanded == given
    assert container["resources"] == {"limits": {"amd.com/gpu": 8}}
    assert (
        container["startupProbe"]["httpGet"]["port"]
        == service["spec"]["ports"][0]["targetPort"]
        == 9000
    )


def test_two_sparks_get_a_rank_each_and_the_headless_one_no_http_check():
    group = manifests("spark")[0]["spec"]["leaderWorkerTemplate"]
    leader, worker = (
        group[f"{role}Template"]["spec"]["containers"][0] for role in ("leader", "worker")
    )
    assert group["size"] == 2 and "readinessProbe" in leader
    assert worker["args"] == [
        "--node-rank",
        "$(LWS_WORKER_INDEX)",
        "--master-addr",
        "$(LWS_LEADER_ADDRESS)",
        "--headless",
    ]
    assert not [key for key in worker if "Probe" in key]
    script = cli("run", "spark", "--print", "docker", "--master-addr", "head").stdout
    first, second = (
        shlex.split(part.replace("\\\n", ""), comments=True) for part in script.split("\n\n")
    )
    assert (after(first, "--node-rank"), after(second, "--node-rank")) == ("0", "1")
    assert {"--headless", "--no-healthcheck"} <= set(second) - set(first)
    services = yaml.safe_load(cli("run", "spark", "--print", "compose").stdout)["services"]
    assert [each.get("healthcheck") for each in services.values()] == [None, {"disable": True}]


def test_secrets_go_by_name_only():
    for form in ("docker", "compose", "k8s"):
        text = cli("run", "ascend", "--print", form, env={"HF_TOKEN": "s3cret"}).stdout
        assert "HF_TOKEN" in text and "s3cret" not in text
    for secret in (["--", "--api-key", "s3cret"], ["--env", "HF_TOKEN=s3cret"]):
        assert "only its name" in cli("run", "cpu", "--print", "docker", *secret, code=2).stderr


def test_ascend_gets_every_device_and_its_own_model_cache():
    words = shlex.split(cli("run", "ascend", "--print", "docker").stdout)
    assert {
        "/dev/davinci0",
        "/dev/davinci15",
        "/dev/hisi_hdc",
        "MODELSCOPE_CACHE=/cache/modelscope",
    } <= set(words)


_OTHER_VALUES = {
    "chip": "mi300x",
    "memory": "32GiB",
    "accelerators": 3,
    "nodes": 3,
    "resource": "amd.com/mi300",
    "gpus": True,
    "devices": ["/dev/other"],
    "groups": ["video"],
    "mounts": ["/data"],
    "network": "host",
    "ipc": "host",
    "shm_size": "2g",
    "security_opt": ["seccomp=unconfined"],
    "cap_add": ["SYS_PTRACE"],
    "ulimits": {"memlock": "-1"},
    "secrets": ["OTHER"],
    "host_env": ["OTHER"],
    "pull_secrets": ["other"],
    "rdma_resource": "rdma/hca",
}


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_uses_or_declines_each_key_of_run(project, form):
    def printed(**changed):
        usual = {"accelerators": 2, "nodes": 2, "resource": "amd.com/gpu", "devices": "/dev/a{n}"}
        project.recipe(run=usual | changed)
        return open_project(project.root).deployment("t", form)

    unused = {key for key in Run.model_fields if printed(**{key: _OTHER_VALUES[key]}) == printed()}
    assert unused == {*FORMATS[form].declines, *FOR_THE_JUDGES}


def test_a_start_that_cannot_work_as_printed_is_named(project):
    project.recipe(run={"accelerators": 4, "resource": "nvidia.com/gpu"})
    assert "gives its container no GPU" in project.cli("run", "t", "--print", "docker").stderr
    assert "which is in no registry" in project.cli("run", "t", "--print", "k8s").stderr


@pytest.mark.parametrize("form", ["docker", "compose", "k8s", "slurm"])
def test_a_name_tells_two_profiles_apart(form):
    texts = [
        cli("run", "cpu", "--print", form, "--profile", each, "--name", f"My.{each}").stdout.lower()
        for each in ("draft-2", "draft-6")
    ]
    assert re.search("my[.-]draft-2", texts[0]) and re.search("my[.-]draft-6", texts[1])
    assert (
        "not a valid --name" in cli("run", "cpu", "--print", form, "--name", "a\nb", code=2).stderr
    )


def test_a_container_in_the_background_keeps_its_log():
    words = shlex.split(cli("run", "cpu", "--print", "docker", "--detach").stdout)
    assert "--detach" in words and "--rm" not in words


def test_flags_that_make_one_rank_make_one_node():
    one = cli("run", "spark", "--print", "docker", "--", "-tp", "1").stdout
    assert one.count("docker run") == 1 and one.endswith("-tp 1 --nnodes 1\n")
    assert manifests("spark", "--", "-tp", "1")[0]["kind"] == "Deployment"
    for kept in (["-tp", "1", "-pp", "2"], ["-tp", "1", "--nnodes", "2"], ["--port", "1"]):
        assert cli("run", "spark", "--print", "docker", "--", *kept).stdout.count("docker run") == 2


def test_kubernetes_gets_rdma_as_a_resource_or_a_note_that_it_lacks_it(project):
    assert "--rdma-resource" in cli("run", "spark", "--print", "k8s").stderr
    done = cli("run", "spark", "--print", "k8s", "--rdma-resource", "rdma/hca")
    assert done.stdout.count("rdma/hca: 1") == 2 and "infiniband" not in done.stderr
    project.recipe(run={"devices": ["/dev/fuse"], "accelerators": 0})
    assert "cannot pass the device /dev/fuse" in project.cli("run", "t", "--print", "k8s").stderr
