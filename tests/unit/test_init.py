import json
import shlex

import jsonschema
import pytest
import yaml

from tests.support.project import AWKWARD, REPO, after, cli
from vllm_images import open_project
from vllm_images.catalog.json_schema import MODELS, schema

SCRIPT = r"""#!/bin/bash
set -e
MODEL=org/My-Model
TP="${TP:-8}"
EXTRA="--block-size 128 --enforce-eager"
export VLLM_USE_X=0.10 HF_TOKEN=$FROM_VAULT
NCCL_DEBUG=off vllm serve "$MODEL" \
  -tp $TP $EXTRA --no-enable_prefix_caching \
  --api-key "$KEY" --revision 1e3 \
  --hf-overrides '{"a": null}' \
  --speculative-config "{\"method\": \"eagle3\", \"model\": \"${MODEL}-draft\"}" > log 2>&1 &
"""


def test_init_makes_a_project_that_renders_at_once_and_overwrites_nothing(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    cli("init", tmp_path)
    cli("-C", tmp_path, "render", "--check")
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n")
    assert (tmp_path / ".github/workflows/publish.yml").exists()
    assert "exists" in cli("init", tmp_path, code=2).stderr


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_init_from_a_command(tmp_path, ending):
    done = cli("init", tmp_path, "--from-command", SCRIPT.replace("\n", ending))
    plan = open_project(tmp_path).plan("my-model")
    assert plan.env == {"NCCL_DEBUG": "off", "VLLM_USE_X": "0.10"}
    assert plan.command == [
        *["vllm", "serve", "org/My-Model", "--block-size", "128", "--no-enable-prefix-caching"],
        *["--enforce-eager", "--hf-overrides", '{"a":null}', "--revision", "1e3"],
        *["--speculative-config", '{"method":"eagle3","model":"org/My-Model-draft"}'],
        *["--tensor-parallel-size", "8"],
    ]
    assert "HF_TOKEN is a secret" in done.stderr and "VLLM_API_KEY is a secret" in done.stderr


@pytest.mark.parametrize("start", ["vllm serve /m/q", "--model /m/q"])
def test_init_from_docker_run(tmp_path, start):
    command = "docker run --rm -it --device=/dev/kfd --ipc host -v /m:/m:ro -p 80:8000 -e A=1 -e B"
    command += f' -e "HF_TOKEN=$T" org/image:1 {start} -tp 2'
    assert "left out Docker's -p" in cli("init", tmp_path, "--from-command", command).stderr
    plan = open_project(tmp_path).plan("q")
    assert (plan.base, plan.env) == ("docker.io/org/image:1", {"A": "1"})
    assert plan.command == ["vllm", "serve", "/m/q", "--tensor-parallel-size", "2"]
    run = plan.recipe.values.run
    assert (run.devices, run.ipc, run.mounts, run.host_env) == (
        ["/dev/kfd"],
        "host",
        ["/m:/m:ro"],
        ["B"],
    )


def test_init_says_what_it_could_not_carry_over(tmp_path):
    command = "export PATH=/x:$PATH\nvllm serve m --chat-template ./t.jinja"
    notes = cli("init", tmp_path, "--from-command", command, "--base", "org/image:1").stderr
    assert (
        "left PATH out" in notes and "no GPU" in notes and "--chat-template names a path" in notes
    )


def test_init_says_when_only_the_bases_name_asks_for_gpus(tmp_path):
    base = ["--base", "example.invalid/vllm/vllm-openai:v0.30.0"]
    assert "NVIDIA GPUs" in cli("init", tmp_path, "--from-command", "vllm serve m", *base).stderr
    own = ["--from-command", f"docker run --gpus all {base[1]} other"]
    assert "NVIDIA GPUs" not in cli("init", tmp_path, *own).stderr


def test_branches_that_do_not_decide_the_command_are_left_out(tmp_path):
    command = (
        "if [ -d /x ]; then UNUSED=1; fi\ncd /w && export A=1 && N=2 && vllm serve m -tp $N &\n"
    )
    cli("init", tmp_path, "--from-command", command + "until curl x; do sleep 1; done")
    plan = open_project(tmp_path).plan("m")
    assert (plan.env, plan.command[-1]) == ({"A": "1"}, "2")


def test_a_closed_subshell_and_real_redirections_are_no_obstacle(tmp_path):
    command = "(cd /x && pip install .)\nnohup vllm serve m -tp 2 < /dev/null > log 2>&1 &"
    cli("init", tmp_path, "--from-command", command)
    assert open_project(tmp_path).plan("m").command[-1] == "2"


def test_init_keeps_awkward_text(tmp_path):
    cli("init", tmp_path, "--from-command", shlex.join(["vllm", "serve", "m", "--x", AWKWARD]))
    assert after(open_project(tmp_path).plan("m").command, "--x") == AWKWARD


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("vllm serve $MODEL", "line 1: $MODEL has no value"),
        ("vllm serve m\n  --port 1", "line 2: --port starts a new command"),
        ("vllm serve m --port $(shuf)", "this needs a shell"),
        ("vllm serve 'm", "not closed"),
        ("vllm serve m --speculative-config '{a}'", "broken JSON"),
        ("ls", "no `vllm serve`"),
        ("if false; then N=1; fi; vllm serve m --max-model-len $N", "what $N is after line 1"),
        ("N=2\nif false; then\n N=1\nfi\nvllm serve m -tp ${N:-3}", "what $N is after line 3"),
        ("N=2; [ -e /x ] && N=1; vllm serve m -tp $N", "what $N is"),
        ("N=2; [ -e /x ] || N=1; vllm serve m -tp $N", "what $N is"),
        ("N=2; f() {\n N=1\n}\nvllm serve m -tp $N", "what $N is"),
        ("N=2; case $X in a) N=1;; esac; vllm serve m -tp $N", "what $N is"),
        ("N=2; for N in 1; do :; done; vllm serve m -tp $N", "what $N is"),
        ("N=2; unset N; vllm serve m -tp $N", "what $N is"),
        ("N=2; N+=0; vllm serve m -tp $N", "what $N is"),
        ("if false; then export A=1; fi; vllm serve m", "what $A is"),
        ("if true; then\n vllm serve a\nelse\n vllm serve b\nfi", "whether this command runs"),
        ("vllm serve m --max-num-seqs <n> --enforce-eager", "<n> is a placeholder"),
        ("vllm serve m --max-num-seqs <n,m> 4", "<n,m> is a placeholder"),
        ("N=1; ((N++)); vllm serve m -tp $N", "what $N is"),
        ("N=2; (cd /x; N=1); vllm serve m -tp $N", "what $N is"),
        ("vllm serve <your model> -tp 2", "<your model> is a placeholder"),
        ("vllm serve m > --enforce-eager", "lose the flag"),
        ("cat <<EOF\nN=1\nEOF\nvllm serve m", "here-document"),
    ],
)
def test_a_command_that_cannot_be_read_writes_nothing(tmp_path, command, message):
    assert message in cli("init", tmp_path, "--from-command", command, code=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_every_shipped_file_points_to_a_schema_that_accepts_it():
    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor("!replace", Loader.construct_sequence)
    for path in (REPO / "recipes").rglob("*.yaml"):
        pointed = path.parent / path.read_text().partition("\n")[0].partition("$schema=")[2]
        jsonschema.validate(yaml.load(path.read_text(), Loader), json.loads(pointed.read_text()))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"serve": {"modle": "x"}}, schema("recipe"))


@pytest.mark.parametrize("kind", MODELS)
def test_the_committed_schemas_are_current(kind):
    assert (REPO / f"schemas/{kind}.json").read_text() == cli("schema", kind).stdout
