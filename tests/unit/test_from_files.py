"""--from-command reads Compose files, Kubernetes manifests and sparkrun's recipes."""

import json
from pathlib import Path

import pytest

from tests.support.project import write_files
from vllm_images.capture.dockerfile import Dockerfile
from vllm_images.importing.from_command import Given, read_container

COMPOSE = """\
x-common: &common
  image: rocm/vllm:${TAG:-1}
  devices: [/dev/kfd, "/dev/dri:/dev/dri"]
  shm_size: 8gb
  ulimits: {memlock: -1, nofile: {soft: 1, hard: 2}}
services:
  proxy: {image: nginx}
  llm:
    <<: *common
    env_file: more.env
    environment:
      VLLM_ROCM_USE_AITER: 1
      NESTED: ${A:-${B:-b}}-$${C}${B:+plus}
      HF_TOKEN: ${HF_TOKEN}
      OF_HOST:
    volumes:
      - ~/.cache/huggingface:/root/.cache/huggingface
      - {type: bind, source: ./t.jinja, target: /t.jinja, read_only: true}
    COMMAND
"""
FLAGS = """--chat-template /t.jinja --speculative-config '{"method": "ngram"}'"""
FILES = {
    ".env": "# mine\nexport MODEL='org/m' # it\nTAG=2\n",
    "more.env": 'MORE="a b"\n',
    "t.jinja": "t",
}
KUBERNETES = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: fixes}
data:
  a.py: |
    VALUE = 'new'
  LEN: "4096"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: llm}
spec:
  template:
    spec:
      volumes:
        - {name: fixes, configMap: {name: fixes}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
        - {name: models, persistentVolumeClaim: {claimName: weights}}
      containers:
        - {name: sidecar, image: envoy}
        - name: server
          image: example.invalid/images:1
          command: [/bin/sh, -c]
          args: ["vllm serve /models/m --max-model-len $(LEN) -tp $TP"]
          env:
            - {name: TP, value: "2"}
            - {name: LEN, valueFrom: {configMapKeyRef: {name: fixes, key: LEN}}}
            - {name: LICENCE, valueFrom: {secretKeyRef: {name: s, key: k}}}
          resources: {limits: {amd.com/gpu: "2"}}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: models, mountPath: /models}
            - {name: fixes, subPath: a.py, mountPath: /usr/lib/python3/site-packages/vllm/a.py}
"""
SPARKRUN = """\
recipe_version: "2"
model: org/m
runtime: vllm
container: example.invalid/spark:1
min_nodes: 2
metadata: {description: A test.}
defaults:
  tensor_parallel: 2
  served_model_name: mine
  drafts: 3
  draft: '{"method": "mtp", "num_speculative_tokens": {drafts}}'
"""


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    """Compose reads the environment, in which `make` sets some of these names."""
    for name in ("TAG", "MODEL", "A", "B", "M", "LEN", "OF_HOST"):
        monkeypatch.delenv(name, raising=False)


def imported(project, files, *more, code=0):
    write_files(project.root / "theirs", files)
    path = f"theirs/{next(iter(files))}"
    return project.cli("init", "--name", "t", "--from-command", path, *more, code=code).stderr


@pytest.mark.parametrize(
    "command",
    [
        f"command: vllm serve ${{MODEL}} {FLAGS.replace(': ', ':')}",
        f"command: >\n      --model $MODEL\n      {FLAGS}",
        "command: [serve, $MODEL, --chat-template, /t.jinja, --speculative-config.method=ngram]",
        "entrypoint: [bash, -lc]\n    command:\n      - |\n        M=$MODEL\n"
        f"        exec vllm serve $$M \\\n        {FLAGS}",
    ],
    ids=["line", "folded", "list", "bash"],
)
def test_a_compose_service_is_imported_whole(project, command, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "of-this-machine")
    imported(project, {"compose.yaml": COMPOSE.replace("COMMAND", command)} | FILES)
    plan = project.plan()
    assert plan.base == "docker.io/rocm/vllm:2" and list(plan.added) == ["/t.jinja"]
    draft = ["--speculative-config", '{"method":"ngram"}']
    assert plan.command == ["vllm", "serve", "org/m", "--chat-template", "/t.jinja", *draft]
    own = {"VLLM_ROCM_USE_AITER": "1", "NESTED": "b-${C}", "MORE": "a b"}
    assert own.items() <= plan.env.items() and "HF_TOKEN" not in plan.env
    run = plan.recipe.values.run
    assert (run.resource, run.shm_size, run.host_env) == ("amd.com/gpu", "8g", ["OF_HOST"])
    assert run.ulimits.items() >= {"memlock": "-1", "nofile": "1:2"}.items() and not run.mounts


def test_compose_itself_reads_the_same(docker, tmp_path):
    first = COMPOSE.replace("COMMAND", f"command: >\n      --model $MODEL\n      {FLAGS}")
    more = "services:\n  own:\n    extends: {file: first.yaml, service: llm}\n"
    more += """    environment: [MORE=$TAG, 'JSON={"a":${A-1}}']\n"""
    override = "services:\n  own:\n    entrypoint: vllm serve --seed '1'\n"
    files = {"first.yaml": first, "compose.yaml": more, "compose.override.yaml": override}
    write_files(tmp_path, files | FILES)
    theirs = docker("compose", "config", "--format", "json", cwd=tmp_path).stdout
    theirs = json.loads(theirs.replace("$$", "$"))["services"]["own"]
    ours, _ = read_container(Given.read(str(tmp_path / "compose.yaml")))
    assert (ours.base, ours.words) == (theirs["image"], theirs["entrypoint"] + theirs["command"])
    assert ours.env | {"HF_TOKEN": ""} == theirs["environment"]
    assert list(ours.binds) == [each["target"] for each in theirs["volumes"]]


def test_an_override_and_a_bare_name_take_effect(project):
    service = "image: a/vllm\n    environment: [LEN]\n    cap_add: [A]\n    command: bash -c "
    files = {
        "compose.yaml": f"services:\n  llm:\n    {service}'vllm serve m --seed $${{LEN:-1}}'\n",
        "compose.override.yml": "services:\n  llm:\n    cap_add: !override [B]\n",
        ".env": "LEN=2\n",
    }
    imported(project, files)
    plan = project.plan()
    assert (plan.command[2:], plan.recipe.values.run.cap_add) == (["m", "--seed", "2"], ["B"])


@pytest.mark.parametrize(
    "text",
    [
        "ARG V=1 W=2\nFROM a/b:${V}-${W:-x}",
        "ARG S=one\nFROM a/b:1-2 AS one\nFROM other AS two\nFROM ${S}\nARG S=two",
        "# FROM no\nfrom --platform=linux/arm64 \\\n  a/b:1-2\nRUN <<E\nfrom a import b\nE",
    ],
)
def test_a_dockerfiles_base_is_that_of_its_last_stage(text):
    assert Dockerfile(text, Path("Dockerfile"), None).base == "a/b:1-2"


def test_one_of_several_services_must_be_chosen(project):
    services = "".join(
        f"  {name}: {{image: a/vllm, command: org/{name}}}\n" for name in ("aa", "bb")
    )
    files = {"compose.yaml": "# A long heading.\n\n" * 200 + f"services:\n{services}"}
    assert "--service: aa, bb" in imported(project, files, code=2)
    assert "did you mean bb" in imported(project, files, "--service", "bbb", code=2)
    imported(project, files, "--service", "bb")
    assert project.plan().command == ["vllm", "serve", "org/bb"]


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ("{image: 'a/vllm:${TAG}', command: m}", "uses the variable TAG, which is not set"),
        ("{image: a/vllm, command: '${M:?name it}'}", "compose.yaml:2: M is not set (name it)"),
        ("{image: a/vllm, command: '${M'}", "is not a variable; write $$"),
        (
            "{image: a/vllm, command: 'm --header ${MY_TOKEN}'}",
            "a flag contains the value of a secret",
        ),
        ("{image: a/vllm, command: m, env_file: absent}", "compose.yaml:2: the service's env_file"),
        ("{build: ./vllm, command: m}", "--from-dockerfile"),
        ("{image: a/vllm, extends: llm}", "in a loop"),
        ("{image: a/vllm, command: 'm --max-model-len $LEN --seed 1'}", "-len has no value"),
        ("{command: vllm serve m}", "names no image"),
        ("{image: a/vllm}", "names no model"),
    ],
)
def test_a_service_is_refused_with_its_cause(project, service, message):
    assert message in imported(project, {"compose.yaml": f"services:\n  llm: {service}\n"}, code=2)
    assert not any((project.root / "recipes").iterdir())


def test_a_kubernetes_workload_is_imported_whole(project, small_base):
    imported(project, {"llm.yaml": KUBERNETES}, "--base", small_base)
    plan = project.plan()
    flags = ["--max-model-len", "4096", "--tensor-parallel-size", "2"]
    assert plan.command == ["vllm", "serve", "/models/m", *flags]
    run = plan.recipe.values.run
    assert (run.resource, run.accelerators, run.shm_size) == ("amd.com/gpu", 2, "8g")
    assert "/dev/kfd" in run.devices and run.mounts == ["weights:/models"]
    assert "LICENCE" in run.secrets and "LICENCE" not in plan.env
    assert [each["name"] for each in plan.patches] == ["t"]


@pytest.mark.parametrize("has_command", [True, False])
def test_a_sparkrun_recipe_takes_its_model_from_the_top(project, has_command):
    command = "command: vllm serve {model} -tp {tensor_parallel} --speculative-config '{draft}'\n"
    imported(project, {"r.yaml": SPARKRUN + command * has_command})
    recipe = project.plan().recipe
    assert (recipe.server.model, recipe.values.run.nodes) == ("org/m", 2)
    assert recipe.flags["served-model-name"] == "mine"
    assert recipe.flags.speculation.get("num_speculative_tokens") == (3 if has_command else None)


def test_a_shell_as_the_entrypoint_is_read(project):
    command = (
        'docker run --entrypoint /bin/bash org/i:1 -c "export A=1 && vllm serve org/m --seed 1"'
    )
    project.cli("init", "--name", "t", "--from-command", command)
    plan = project.plan()
    assert (plan.command, plan.env) == (["vllm", "serve", "org/m", "--seed", "1"], {"A": "1"})


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("a.yaml", "servingEngineSpec:\n  command: vllm serve m\n", "Helm chart's values"),
        ("a.yaml", "apiVersion: v1\nimage: {{ .Values.image }}\n", "a Helm template"),
        (
            "a.yaml",
            "apiVersion: serving.kserve.io/v1\nkind: InferenceService\n",
            "InferenceService",
        ),
        ("a.yaml", "run: |\n  vllm serve m\n", "a SkyPilot task"),
        ("a.yaml", "steps:\n  - vllm serve m\n", "a YAML file of another kind"),
        ("a.service", "[Service]\nExecStart=vllm serve m\n", "a systemd unit"),
        ("a.yaml", SPARKRUN.replace("vllm", "sglang"), "starts sglang"),
    ],
)
def test_another_format_is_refused_by_name(project, name, text, kind):
    assert kind in imported(project, {name: text}, code=2)


@pytest.mark.parametrize(
    "address",
    [
        "https://hooks.slack.com/services/T0/B0/madeupmadeupmadeup",
        "https://chat.example.invalid/api/webhooks/1/madeupmadeupmadeup",
    ],
)
def test_a_webhooks_address_is_passed_by_name(project, address):
    service = {"image": "a/vllm", "command": "m", "environment": {"ALERTS": address}}
    imported(project, {"compose.yaml": json.dumps({"services": {"llm": service}})})
    assert "ALERTS" in project.plan().recipe.values.run.secrets
    assert "madeup" not in (project.root / "recipes/t.yaml").read_text()


def test_a_default_that_is_baked_in_place_of_a_hosts_variable_is_named(project):
    service = {"image": "a/vllm", "entrypoint": ["bash", "-c"], "environment": ["LEN", "OF_HOST"]}
    service["command"] = ["vllm serve m --max-model-len $${LEN:-64}"]
    said = imported(project, {"compose.yaml": json.dumps({"services": {"llm": service}})})
    assert project.plan().command[-2:] == ["--max-model-len", "64"]
    assert "the command reads LEN" in said and "reads OF_HOST" not in said
