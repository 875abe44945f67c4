import textwrap
from pathlib import Path

import pytest

from tests.support.project import cli, write_files
from vllm_images import open_project
from vllm_images.errors import BadInput
from vllm_images.importing.from_command import (
    Given,
    command_values,
    plain_start,
    plain_values,
    read_container,
)

SPARK = """\
recipe_version: "1"
name: Heron
container: heron-node
mods:
  - mods/Fix_Beak
defaults:
  tensor_parallel: 2
  share: 0.70
  drafts: 3
  template: '{"thinking": true}'
env:
  HERON_FAST: true
  HF_TOKEN: abc
command: |
  vllm serve birds/Heron-9B \\
    -tp {tensor_parallel} --distributed-executor-backend ray \\

    --gpu-memory-utilization {share} --default-chat-template-kwargs '{template}' \\
    --speculative-config '{{"method": "mtp", "num_speculative_tokens": {drafts}}}' \\
"""
BASE = "example.invalid/vllm:1"


def recipe_values(text, base=None):
    container, spark = read_container(Given.read(text))
    values, notes = plain_values(container, plain_start(container, {}))
    values, more = spark.completed(values, base) if spark else (values, [])
    return values, [*(each.text for each in notes), *more]


def refusal(text, base=None):
    with pytest.raises(BadInput) as caught:
        recipe_values(text, base)
    return str(caught.value)


@pytest.mark.parametrize(
    "start",
    [
        "/usr/bin/vllm serve m",
        "python3 -m vllm.entrypoints.openai.api_server --model m",
        "python -m vllm.entrypoints.cli.main serve m",
    ],
)
def test_split_words_give_values_with_secrets_as_names(start):
    env = {"A": "$B", "MY_TOKEN": "abc", "LOGIN": "hf_" + "x" * 34}
    values, notes = command_values([*start.split(), "-tp", "2", "--api-key", "abc"], env)
    assert values == {
        "env": {"A": "$B"},
        "serve": {"model": "m", "args": {"tensor-parallel-size": 2}},
        "run": {"secrets": ["HF_TOKEN", "VLLM_API_KEY", "MY_TOKEN", "LOGIN"]},
    }
    assert [note.split()[0] for note in notes] == ["MY_TOKEN", "LOGIN", "VLLM_API_KEY"]


@pytest.mark.parametrize(
    "unused",
    [
        'HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)',
        "LOG=run-`date +%s`.log",
        "N=$(( (A + 1) * 2 )) OUT=${NOWHERE:?} NAME=${1##*/}",
        "ARGS=(\n  --a 1  # it's unused\n  '--b )'\n)",
        "A=$(nproc)\nB=$A",
        "M=$(cat model)",
    ],
)
def test_an_assignment_that_is_never_used_is_ignored(unused):
    assert recipe_values(f"{unused}\nM=m\nvllm serve $M") == ({"serve": {"model": "m"}}, [])


def test_docker_run_does_not_use_what_is_exported():
    values, _ = recipe_values("export IP=$(hostname -i)\ndocker run -e IP org/i:1 m")
    assert values["run"] == {"host_env": ["IP"]}


@pytest.mark.parametrize(
    "text",
    [
        "M=m; vllm serve ${M:?}",
        'M=m; M="${M:?it can\'t be empty}"; vllm serve "${M?}"',
        "N=m; vllm serve ${M:-${N}}",
        "M=; vllm serve m${M-x}",
        "source env.sh; M=m; vllm serve ${M:-other}",
        "M=${M:-m}; . venv/bin/activate; vllm serve $M",
        "vllm serve m \\",
    ],
)
def test_a_value_that_can_be_known_is_taken(text):
    assert recipe_values(text)[0] == {"serve": {"model": "m"}}


@pytest.mark.parametrize("text", ['export "A=b c"', "set -a; A='b c'; set +a; B=1"])
def test_other_ways_to_export(text):
    assert recipe_values(f"{text}\nvllm serve m")[0]["env"] == {"A": "b c"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nvllm serve ${M:?}", "line 2: $M has no value"),
        ("M=\nvllm serve ${M:?name a model}", "line 2: $M has no value here (name a model)"),
        ("export A=${A:?}\nvllm serve m", "line 1: $A has no value"),
        ("\nvllm serve $HOME/m", "line 2: $HOME/m needs $HOME"),
        ("export A=$HOME\nvllm serve m", "A needs $HOME"),
        ("docker run -v $HOME/m:$HOME/m org/i:1 m", "needs $HOME"),
        ("\ndocker run --rm", "line 2: the `docker run` names no image"),
        ("A=(x\nvllm serve m", "line 1: a bracket is not closed"),
        ("no/such.yaml", "there is no file no/such.yaml"),
    ],
)
def test_a_refusal_names_the_line_and_cause(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "A=$(nproc)\nB=$A\nvllm serve m -tp $B",
            "line 1: this needs a shell to expand $(nproc)",
        ),
        ("export A=`id`\nvllm serve m", "line 1: this needs a shell"),
        ("A=(x)\nvllm serve $A", "line 1: this needs a shell to expand an array"),
        ('vllm serve m "${A[@]}"', "line 1: this needs a shell"),
        ("vllm serve $1", "line 1: this needs a shell"),
        ("source env.sh\nvllm serve ${M:-m}", "what $M is after line 1"),
        ("M=a\n[ -f e ] && . e\nN=${M:-m}\nvllm serve $N", "what $M is after line 2"),
        ("if true; then source e; fi\nvllm serve ${M:?}", "what $M is after line 1"),
        ("export $(xargs < .env)\nvllm serve ${M:-m}", "what $M is after line 1"),
        (': "${M:=a}"\nvllm serve ${M:-m}', "what $M is after line 1"),
        ("true || vllm serve m", "whether this command runs"),
        ("cat <<END\nEND\nvllm serve m", "here-document"),
        ("./start.sh --fast", "no `vllm serve`"),
    ],
)
def test_what_needs_a_shell_points_to_from_script(text, message):
    said = refusal(text)
    assert message in said and "init --from-script" in said


@pytest.mark.parametrize(
    "option", ["-v $HOME/m:/m", '-v "${HOME}/m":/m', "-v ~/m:/m", "--volume=$D:/m", "$OPTIONS"]
)
def test_home_in_a_mount_stays_a_tilde(option):
    text = f'D=$HOME/m; OPTIONS="-v $D:/m"; docker run {option} -v data:/d -v ./x:/x org/i:1 /m'
    values, notes = recipe_values(text)
    assert values["run"]["mounts"] == ["~/m:/m", "data:/d", f"{Path.cwd()}/x:/x"]
    assert "folders of this machine" in notes[0]


@pytest.mark.parametrize(
    "text", ["vllm serve m --distributed-executor-backend ray", "ray start --head\nvllm serve m"]
)
def test_ray_gets_a_note(text):
    assert "starts no Ray cluster" in recipe_values(text)[1][-1]


def test_a_spark_recipe_becomes_a_recipe_for_two_sparks(tmp_path):
    write_files(tmp_path, {"up/recipes/heron.yaml": SPARK, "up/mods/Fix_Beak/run.sh": ""})
    arguments = ("--from-command", "up/recipes/heron.yaml", "--base", BASE)
    notes = cli("init", "mine", *arguments, cwd=tmp_path).stderr
    plan = open_project(tmp_path / "mine").plan("heron-9b")
    assert (plan.base, plan.platform, plan.env["HERON_FAST"]) == (BASE, "linux/arm64", "True")
    assert "HF_TOKEN" not in plan.env
    assert plan.command == [
        *["vllm", "serve", "birds/Heron-9B", "--default-chat-template-kwargs", '{"thinking":true}'],
        *["--gpu-memory-utilization", "0.7"],
        *["--speculative-config", '{"method":"mtp","num_speculative_tokens":3}'],
        *["--tensor-parallel-size", "2"],
    ]
    run = plan.recipe.values.run
    assert (run.nodes, run.accelerators, run.gpus, run.network) == (2, 1, True, "host")
    assert "mods/Fix_Beak" in plan.recipe.values.evidence.note
    assert f"patch new fix-beak --from-script up/mods/Fix_Beak/run.sh --base {BASE}`" in notes
    assert "starts no Ray cluster" in notes and "no GPU" not in notes


def test_a_solo_spark_recipe_has_one_node():
    values, _ = recipe_values(SPARK + "solo_only: true\n", BASE)
    assert (values["serve"]["args"]["tensor-parallel-size"], values["run"].get("nodes")) == (
        1,
        None,
    )


def test_a_spark_recipe_reads_the_same_however_it_was_saved(tmp_path):
    (tmp_path / "a.yaml").write_text(SPARK, encoding="utf-16", newline="\r\n")
    forms = [str(tmp_path / "a.yaml"), "\ufeff" + SPARK.replace("\n", "\r\n")]
    for text in (*forms, textwrap.indent(SPARK, "    ")):
        assert recipe_values(text, BASE) == recipe_values(SPARK, BASE)


def test_a_container_is_the_base_only_if_it_can_be_a_registrys():
    assert "line 3: container: heron-node is an image that" in refusal(SPARK)
    assert "so pass --base" in refusal(SPARK.replace("heron-node", "a/b\nbuild_args: [--x]"))
    values, notes = recipe_values(SPARK.replace("heron-node", "birds/node:1"))
    assert values["base"] == "birds/node:1"
    assert any("container is docker.io/birds/node:1" in note for note in notes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "{share}",
            "{shares}",
            "line 18: {shares} has no value under defaults; did you mean share",
        ),
        ("'{{", "'{", "line 19: this { does not start a {placeholder}"),
        ("{share}", "$(cat share)", "line 18: this needs a shell"),
        ("FAST: true", "FAST: $OTHER", "line 12: $OTHER has no value"),
        ("share: 0.70", "share: [1]", "line 8: share must be one value"),
        ("  drafts", "\tdrafts", "line 9: a tab"),
        ("vllm serve", "uvicorn", "line 14: command: the input has no `vllm serve`"),
        ("command:", "commands:", "command: a spark-vllm-docker recipe needs this key"),
        ("name: Heron", "solo_only: maybe", "line 2: solo_only: must be true or false"),
    ],
)
def test_a_wrong_spark_recipe_is_refused_at_its_line(old, new, message):
    assert message in refusal(SPARK.replace(old, new), BASE)


def test_a_left_out_line_that_may_change_the_image_points_to_the_capture():
    notes = recipe_values("echo hi\nsed -i s/a/b/ envs.py\nsource x\nvllm serve m", None)[1]
    assert ["--from-script" in each for each in notes] == [False, True, True]
