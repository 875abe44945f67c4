"""The launcher as a real program, with the stand-in's `vllm` on its PATH."""

import contextlib
import json
import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.project import AWKWARD, REPO, after, run, write_files
from vllm_images import atomic
from vllm_images.runtime.programs import program
from vllm_images.runtime.serving.argv import UsageError
from vllm_images.runtime.serving.overrides import Command

SERVE = {
    "model": "org/model",
    "args": {"max-model-len": 8192, "enable-prefix-caching": False, "tensor-parallel-size": 1},
    "speculative": {"method": "ngram", "num_speculative_tokens": 3},
}


@pytest.fixture
def launch(project, tmp_path):
    home = tmp_path / "image"
    recorder = f"#!{sys.executable}\n{(REPO / 'tests/standins/standin_vllm.py').read_text()}"
    atomic.write(home / "bin/vllm", recorder.encode(), 0o755)
    write_files(
        home,
        {"record.json": json.dumps({"command": None, "files": {}, "roots": {"vllm": "/patched"}})},
    )

    def start(*arguments, env=None, code=0, baked_env=None, **recipe):
        project.recipe(**({"serve": SERVE, "env": baked_env} | recipe))
        for name, file in project.plan().files.items():
            atomic.write(home / name.removeprefix("runtime/"), file.content, file.mode)
        atomic.write(home / "serve", program("serve", sys.executable), 0o755)
        path = f"{home}/bin:{os.path.dirname(sys.executable)}:/usr/bin:/bin"
        done = run(home / "serve", *arguments, env={"PATH": path, **(env or {})}, code=code)
        with contextlib.suppress(ValueError, TypeError):
            vars(done).update(json.loads(done.stdout))
        return done

    return start


def speculative(done):
    return json.loads(after(done.argv, "--speculative-config"))


def test_it_starts_the_baked_command(launch, project):
    done = launch()
    assert done.argv == project.plan().command == json.loads(launch("--print-command").stdout)
    assert "--no-enable-prefix-caching" in done.argv


@pytest.mark.parametrize("start", [[], ["serve"], ["vllm", "serve"], ["--model"]])
def test_another_model_takes_the_baked_ones_place(launch, start):
    argv = launch(*start, "other/model").argv
    assert argv[:4] == ["vllm", "serve", "other/model", "--no-enable-prefix-caching"]


def test_a_program_runs_as_given(launch):
    assert launch("bash", "-c", "echo $0; exit 7", code=7).stdout == "bash\n"
    assert launch("vllm", "bench", "--x").argv == ["vllm", "bench", "--x"]


def test_overrides_change_one_thing_each(launch):
    done = launch("--max_model_len=4096", "--speculative-config.num_speculative_tokens", "1")
    assert after(done.argv, "--max-model-len") == "4096"
    assert speculative(done) == {"method": "ngram", "num_speculative_tokens": 1}
    assert json.dumps(done.argv) in done.stderr


def test_short_forms_negations_lists_and_spec_flags(launch):
    done = launch(
        "-tp",
        "2",
        "--enable-prefix-caching",
        "--names",
        "a",
        "b",
        "--seed",
        "-1",
        "--spec-tokens=5",
    )
    assert after(done.argv, "--tensor-parallel-size") == "2"
    assert "--enable-prefix-caching" in done.argv and "--no-enable-prefix-caching" not in done.argv
    assert done.argv[-5:] == ["--names", "a", "b", "--seed", "-1"]
    assert speculative(done)["num_speculative_tokens"] == 5


def test_unset(launch):
    assert "--speculative-config" not in launch("--unset", "speculative-config").argv
    assert speculative(launch("--unset", "--speculative-config.method")) == {
        "num_speculative_tokens": 3
    }
    assert "has no such flag or key" in launch("--unset", "speculative-confg", code=2).stderr


def test_a_config_file_beats_the_baked_flags_and_loses_to_explicit_ones(launch, tmp_path):
    text = (
        "model: from/file\nmax_model_len: 1\ntensor-parallel-size: 4\nspeculative-config:\n  "
        "method: mtp\n"
    )
    path = write_files(tmp_path, {"c.yaml": text}) / "c.yaml"
    done = launch("--config", path, "-tp", "8", "--spec-tokens", "2")
    assert done.argv[:5] == ["vllm", "serve", "--no-enable-prefix-caching", "--config", str(path)]
    assert "--max-model-len" not in done.argv
    assert after(done.argv, "--tensor-parallel-size") == "8"
    assert speculative(done) == {"method": "mtp", "num_speculative_tokens": 2}


def test_a_kubernetes_service_port_is_dropped(launch):
    done = launch(env={"VLLM_PORT": "tcp://10.0.0.1:8000"})
    assert "VLLM_PORT" not in done.env and "dropped VLLM_PORT" in done.stderr
    assert launch(env={"VLLM_PORT": "29500"}).env["VLLM_PORT"] == "29500"


def test_scripts_are_sourced_first(launch, tmp_path):
    write_files(
        tmp_path, {"kit 1/$(x).sh": "echo noise; export A=$#", "kit 2/b.sh": "export B=$A-b"}
    )
    serve = SERVE | {"source": [f"{tmp_path}/kit */*.sh"]}
    assert launch("--x", serve=serve).env["B"] == "0-b"
    assert "does not exist" in launch(serve=SERVE | {"source": "/none.sh"}, code=2).stderr


def test_secrets_reach_the_server_and_not_the_log(launch):
    done = launch(
        "--api_key",
        "s3cret",
        "--hf-token=s3cret",
        "--x-config",
        '{"a": {"password": "s3cret"}}',
        "--y-config.aws_secret_access_key=s3cret",
    )
    assert after(done.argv, "--api-key") == "s3cret"
    assert "s3cret" not in done.stderr


def test_vllm_plugins_cannot_switch_a_patch_off(launch, project):
    project.patch("my-fix", {"p.py": "def register(): pass"}, plugin="p.py")
    assert "VLLM_PLUGINS" not in launch(patches="my-fix").env
    done = launch(patches="my-fix", env={"VLLM_PLUGINS": "ascend"})
    assert done.env["VLLM_PLUGINS"] == "ascend,vllm_images_plugin_my_fix"


def test_a_copy_that_shadows_the_patched_one_is_warned_of(launch, tmp_path):
    write_files(tmp_path, {"other/vllm/__init__.py": ""})
    assert "ahead of the patched" in launch(env={"PYTHONPATH": str(tmp_path / "other")}).stderr


def test_a_sourced_script_that_shadows_the_patched_copy_stops_the_start(launch, tmp_path):
    write_files(
        tmp_path, {"other/vllm/__init__.py": "", "s.sh": f"export PYTHONPATH={tmp_path}/other"}
    )
    assert (
        "after serve.source" in launch(serve=SERVE | {"source": f"{tmp_path}/s.sh"}, code=2).stderr
    )


def test_a_config_file_may_set_single_keys_and_negations(launch, tmp_path):
    path = write_files(tmp_path, {"c.yaml": "spec-tokens: 1\nmodel: from/file\n"}) / "c.yaml"
    done = launch("given/model", "--config", path)
    assert done.argv[2] == "given/model"
    assert speculative(done) == {"method": "ngram", "num_speculative_tokens": 1}
    path.write_text("no-enable-prefix-caching: true\n")
    assert not [word for word in launch("--config", path).argv if "prefix-caching" in word]


def test_a_flag_that_meets_nothing_baked_is_passed_on_as_typed(launch):
    given = ["--kv-transfer-config.a.b", "80g", "-cc.custom_ops+=-rms_norm", "--api-key=-9abc"]
    assert launch(*given).argv[-4:] == given


def test_single_keys_land_in_a_baked_value_as_vllm_would_read_them(launch):
    baked = {"ops": ["a"], "sizes": [1], "kept": 1}
    serve = {"model": "m", "args": {"compilation-config": baked, "prefix": "-9a", "scale": -0.5}}
    given = ["-cc.ops+", "-rms_norm", "-cc.sizes", "[2]", "-cc.sizes", "[3]", "-cc.a.b", "80g"]
    argv = launch(*given, serve=serve).argv
    changed = {"ops": ["a", "-rms_norm"], "sizes": [2, 3], "a": {"b": 80 * 10**9}}
    assert json.loads(after(argv, "--compilation-config")) == baked | changed
    assert argv[-2:] == ["--prefix=-9a", "--scale=-0.5"]


@pytest.mark.parametrize("before", ["--trust-remote-code", "--dtype auto", "--names=a", "-O3 --"])
def test_the_model_may_follow_a_flag(launch, before):
    argv = launch(
        *before.split(), "other/model", *["--seed", "1"] * ("-- " not in f"{before} ")
    ).argv
    assert argv[2] == "other/model" and argv.count("other/model") == 1


def test_a_switch_given_a_value_does_not_take_it_for_the_model(launch):
    assert "takes no value" in launch("--enforce-eager", "true", code=2).stderr


@pytest.mark.parametrize("baked", [True, False])
def test_false_in_a_config_file_stays_off(launch, tmp_path, baked):
    text = "enable-prefix-caching: false\ndisable-log-stats: false\n"
    path = write_files(tmp_path, {"c.yaml": text}) / "c.yaml"
    serve = {"model": "m", "args": {"enable-prefix-caching": baked, "disable-log-stats": True}}
    assert launch("--config", path, serve=serve).argv[3:-2] == ["--no-enable-prefix-caching"]


def test_a_command_takes_further_arguments(launch):
    assert launch("--out", AWKWARD, serve=None, command=["vllm", "x"]).argv == [
        "vllm",
        "x",
        "--out",
        AWKWARD,
    ]


words = st.sampled_from(
    [
        "--a",
        "--no-a",
        "--a.b",
        "--a.b.c+",
        "--a=",
        "--unset",
        "a.b",
        "-tp",
        "-O",
        "-O3",
        "--",
        "-",
        "{}",
        "[1]",
        "--spec-tokens",
        "--model",
        "--middleware",
    ]
)


@settings(max_examples=1500)
@given(st.lists(st.one_of(words, st.text(max_size=5)), max_size=7))
def test_fuzzed_arguments_are_refused_or_give_an_argv(arguments):
    baked = {"a": {"b": 1}, "max-model-len": 8}
    with contextlib.suppress(UsageError):
        argv = Command("m", baked, arguments).argv(hide_secrets=True)
        assert after(argv, "--max-model-len") == "8"
        assert all(isinstance(word, str) for word in argv)
    assert baked == {"a": {"b": 1}, "max-model-len": 8}


PROFILED = {
    "baked_env": {"BAKED": "1", "GONE": "1"},
    "profiles": {
        "long": {
            "args": {"max-model-len": 65536},
            "env": {"BAKED": "2", "BASES": "2", "GONE": None},
        },
        "plain": {"speculative": None, "model": "org/other"},
    },
}


@pytest.mark.parametrize(
    "words", [["--profile", "long"], ["serve", "--seed", "1", "--profile=long"]]
)
def test_a_profile_is_chosen_at_start_and_explicit_flags_beat_it(launch, words):
    assert after(launch(*words, **PROFILED).argv, "--max-model-len") == "65536"
    assert after(launch("--max-model-len", "9", *words, **PROFILED).argv, "--max-model-len") == "9"


def test_a_profile_may_serve_another_model_with_no_draft(launch):
    argv = launch("--profile", "plain", **PROFILED).argv
    assert argv[2] == "org/other" and not {"--speculative-config", "--profile"} & set(argv)


@pytest.mark.parametrize("words", [["--profile", "lung"], ["--profile"]])
def test_an_unknown_profile_lists_the_real_ones(launch, words):
    assert "its profiles are long, plain" in launch(*words, code=2, **PROFILED).stderr


def test_a_profiles_variables_beat_the_images_and_lose_to_the_containers(launch):
    def variables(**given):
        baked = {"BAKED": "1", "GONE": "1", "BASES": "0", "_BAKED_BASES": "0"}
        env = launch("--profile", "long", env=baked | given, **PROFILED).env
        return [env.get(name) for name in baked]

    assert variables() == ["2", None, "2", None]
    assert variables(BAKED="7", GONE="8", BASES="9") == ["7", "8", "9", None]


def test_a_program_gets_a_profiles_variables_and_keeps_its_own_option(launch):
    done = launch("--profile", "long", "vllm", "bench", "serve", "--profile", **PROFILED)
    assert done.argv == ["vllm", "bench", "serve", "--profile"] and done.env["BASES"] == "2"


def test_compile_caches_are_kept_apart_by_base_and_node_and_yield_to_the_users(launch, tmp_path):
    def started(*arguments, **env):
        usual = {"COMPILE_CACHE_ROOT": str(tmp_path / "kept"), "_IMAGE_ID": "plan/sha256:1"}
        return launch(*arguments, env=usual | env)

    first = started().env["VLLM_CACHE_ROOT"]
    again = started("--seed", "1", TRITON_CACHE_DIR="/mine").env
    assert (again["VLLM_CACHE_ROOT"], again["TRITON_CACHE_DIR"]) == (first, "/mine")
    assert started(_IMAGE_ID="plan/sha256:2").env["VLLM_CACHE_ROOT"] != first
    assert started("--node-rank=1").env["VLLM_CACHE_ROOT"] != first
    for env in ({"_IMAGE_ID": "/"}, {"COMPILE_CACHE_ROOT": "/proc/none"}):
        done = started(**env)
        assert "caches are not kept" in done.stderr and "VLLM_CACHE_ROOT" not in done.env


def test_the_library_path_is_added_to(launch):
    more = {"LD_LIBRARY_PATH_APPEND": "/b"}
    for before, expected in (("", "/b"), ("/a", "/a:/b")):
        assert launch(env=more | {"LD_LIBRARY_PATH": before}).env["LD_LIBRARY_PATH"] == expected


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--max-model-len 4096"], "is one word"),
        (["--seed", "1", "-tp 2"], "is one word"),
        (["org/other --enforce-eager"], "is one word"),
        (["--profile", "a", "--profile=b"], "both a and b"),
    ],
)
def test_words_that_would_be_misread_are_refused(launch, words, cause):
    assert cause in launch(*words, code=2).stderr
