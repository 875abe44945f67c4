"""What `check` knows of a model, of vLLM's own rules and of its classes, on real releases."""

import json
import os
import signal
import sys
from subprocess import PIPE, Popen

import pytest

from tests.standins import wheels
from tests.support.project import REPO, write_files
from tests.vllm import configs
from vllm_images import open_project

ROCM = {"resource": "amd.com/gpu"}
CUDA = {"gpus": True}
NGRAM = {"method": "ngram", "num_speculative_tokens": 3}


def checked(project, version="0.35.0", against=None, companions=()):
    source = str(against or wheels.source("vllm", version))
    (result,) = open_project(project.root).check(against=[source], companions=companions).results
    return result


def found(project, args=None, speculative=None, model="llama", version="0.35.0", **recipe):
    """Return the problems of a recipe whose model, and any draft, are folders with a config."""

    def folder(name):
        config = name if isinstance(name, dict) else configs.ALL[name]
        place = project.root.parent / f"model-{len(json.dumps(config))}"
        return str(write_files(place, {"config.json": json.dumps(config)}))

    if speculative and "model" in speculative:
        speculative = speculative | {"model": folder(speculative["model"])}
    serve = {"model": folder(model), "args": args or {}, "speculative": speculative or {}}
    run = {"mounts": [str(project.root.parent)]} | recipe.pop("run", CUDA)
    project.recipe(serve=serve, run=run, **recipe)
    return [" ".join(each[:3]) for each in checked(project, version).problems]


def eagle3(**more):
    return {"method": "eagle3", "model": "head3", "num_speculative_tokens": 3, **more}


@pytest.mark.parametrize(
    ("model", "args", "speculative", "expected"),
    [
        ("nine-heads", {"tensor-parallel-size": 2}, None, "--tensor-parallel-size Total number"),
        (
            "gpt2",
            {"max-model-len": "2k"},
            None,
            "--max-model-len User-specified max_model_len (2000)",
        ),
        ("llama", {}, {"method": "ngram"}, "--speculative-config.method num_speculative_tokens"),
        (
            "llama",
            {"tensor-parallel-size": 8},
            eagle3(draft_tensor_parallel_size=4),
            "--speculative-config.draft_tensor_parallel_size speculative_draft_tensor",
        ),
        ("llama", {"gpu-memory-utilization": 85}, None, "--gpu-memory-utilization gpu_memory"),
        (
            "llama",
            {"max-num-seqs": 64, "max-num-batched-tokens": 32},
            None,
            "--max-num-batched-tokens max_num_batched_tokens (32) must be greater",
        ),
        ("llama", {"limit-mm-per-prompt": "image=2"}, None, "--limit-mm-per-prompt takes JSON"),
        ("llama", {"enable-expert-parallel": True}, None, "--enable-expert-parallel Number of"),
        ("llama", {"max-model-len": "1.5M"}, None, "--max-model-len User-specified"),
        (
            "llama",
            {"kv-transfer-config": {"kv_connector": "NixlConnector"}},
            None,
            "--kv-transfer-config.kv_connector Please",
        ),
        ("llama", {"compilation-config": {"mod": 1}}, None, "--compilation-config.mod Compilation"),
        ("llama-fp8", {"quantization": "awq"}, None, "--quantization Quantization method"),
    ],
)
def test_vllm_refuses_in_its_own_words(project, model, args, speculative, expected):
    (problem,) = found(project, args, speculative, model)
    assert problem.startswith(f"error {expected}")


@pytest.mark.parametrize("version", ["0.18.0", "0.35.0"])
@pytest.mark.parametrize(
    ("model", "args", "speculative"),
    [
        ("llama", {"tensor-parallel-size": 8, "enable-lora": True}, eagle3()),
        ("llama", {"optimization-level": 3}, NGRAM),
        ("linear-rope", {"max-model-len": 8192}, None),
        (
            "nine-heads",
            {"tensor-parallel-size": 2, "hf-overrides": {"num_attention_heads": 6}},
            None,
        ),
        (
            "deepseek",
            {"enable-expert-parallel": True},
            {"method": "mtp", "num_speculative_tokens": 1},
        ),
    ],
)
def test_a_sound_set_up_has_no_problem(project, version, model, args, speculative):
    assert found(project, args, speculative, model, version) == []
    assert checked(project, version).summary == "ok"


@pytest.mark.parametrize(
    ("keys", "args", "speculative"),
    [
        ({"architectures": []}, {}, None),
        ({"model_type": "mixtral"}, {"enable-expert-parallel": True}, None),
        ({"architectures": ["BertModel"], "model_type": "bert"}, {"max-model-len": 10**5}, None),
        ({"model_type": "qwen3_next"}, {}, {"method": "mtp", "num_speculative_tokens": 1}),
    ],
)
def test_what_a_config_json_does_not_settle_is_not_refused(project, keys, args, speculative):
    problems = found(project, args, speculative, configs.ALL["llama"] | keys, "0.18.0")
    assert all(each.startswith("unchecked serve.model its config.json") for each in problems)


@pytest.mark.parametrize("value", [None, True, False])
def test_a_default_that_is_decided_at_run_time_is_not_refused(project, value):
    assert found(project, {"enable-flashinfer-autotune": value}, version="0.36.0") == []


def test_every_refusal_is_found_in_one_run_and_blamed_on_its_own_setting(project):
    args = {"max-num-seqs": 8, "tensor-parallel-size": 3, "max-model-len": 10**6}
    args |= {"gpu-memory-utilization": 85, "enable-log-outputs": True}
    problems = found(project, args, {"method": "ngram"}, version="0.36.0")
    assert sorted(each.split()[1].partition(".")[0] for each in problems) == [
        "--enable-log-outputs",
        "--gpu-memory-utilization",
        "--max-model-len",
        "--speculative-config",
        "--tensor-parallel-size",
    ]


def test_a_setting_that_was_only_read_last_is_not_blamed(project):
    (problem,) = found(project, {"tensor-parallel-size": 8}, {"method": "mtp"}, "llama", "0.24.0")[
        :1
    ]
    assert problem.startswith("error --speculative-config")


def refusing(project, name, condition):
    start = "    def verify_with_parallel_config(\n        self,\n"
    start += "        parallel_config: ParallelConfig,\n    ) -> None:\n"
    rule = f"        if {condition}:\n            raise ValueError('a new rule')\n"
    project.edit(name, start, start + rule, file="vllm/config/model.py")
    return start, rule


def test_a_refusal_that_no_setting_lifts_is_blamed_on_the_patch_or_the_model(project):
    refusing(project, "rule", "self.hf_config.model_type == 'llama'")
    project.edit("other", "Apache-2.0\n", "Apache-2.0\n# x\n", file="vllm/version.py")
    (problem,) = found(project, {"max-num-seqs": 8}, patches=["rule", "other"])
    assert problem.startswith("error patches rule a new rule")
    quantised = configs.ALL["llama"] | {"quantization_config": {"quant_method": "nonesuch"}}
    (problem,) = found(project, {"max-num-seqs": 8}, model=quantised, patches=["other"])
    assert problem.startswith("error serve.model Unknown quantization method")


def linked_copy(version, folder, changed):
    source = wheels.source("vllm", version)
    for path in source.glob("vllm/**/*.py"):
        if (name := path.relative_to(source).as_posix()) not in changed:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(path)
    return write_files(folder, changed)


def test_a_source_that_refuses_even_a_stock_model_is_unchecked(project, tmp_path):
    start, rule = refusing(project, "unused", "True")
    text = (wheels.source("vllm", "0.35.0") / "vllm/config/model.py").read_text()
    site = linked_copy(
        "0.35.0", tmp_path / "site", {"vllm/config/model.py": text.replace(start, start + rule)}
    )
    found(project, {"max-num-seqs": 8})
    result = checked(project, against=site)
    (problem,) = result.problems
    assert result.summary == "unchecked" and "even for a stock model" in problem.message


@pytest.mark.parametrize(
    ("model_type", "architecture"),
    [
        ("minimax_m3_vl", "MiniMaxM3SparseForConditionalGeneration"),
        ("kimi_k2", "DeepseekV3ForCausalLM"),
        ("step3p5", "Step3p5ForCausalLM"),
    ],
)
def test_the_shape_counts_where_the_configs_class_is_of_transformers(
    project, model_type, architecture
):
    config = configs.ALL["deepseek"] | {"model_type": model_type, "architectures": [architecture]}
    if model_type.endswith("_vl"):
        inner = configs.ALL["mixtral"] | {"model_type": "minimax_m3_text"}
        config = {"model_type": model_type, "architectures": [architecture], "text_config": inner}
    args = {"tensor-parallel-size": 6, "max-model-len": 9_000_000}
    problems = found(project, args, model=config, version="0.36.0", run=ROCM)
    assert [each.split()[:2] for each in problems] == [["error", f"--{e}"] for e in reversed(args)]


def test_a_shape_that_could_not_be_used_is_not_ok(project):
    (problem,) = found(project, {"tensor-parallel-size": 7}, model="gemma3")
    assert problem.startswith("unchecked serve.model") and "heads" in problem


def test_a_number_takes_only_the_forms_that_its_release_reads(project):
    args = {"max-model-len": "auto", "max-num-batched-tokens": "8k", "max-num-seqs": "1k"}
    for version, refused in {"0.11.0": {"len", "seqs"}, "0.36.0": {"seqs"}}.items():
        errors = [e for e in found(project, args, version=version) if e.startswith("error")]
        assert {each.split()[1].rpartition("-")[2] for each in errors} == refused


def test_accept_waives_one_finding_and_no_other(project):
    subject = "--speculative-config.rejection_sample_method"
    faked = NGRAM | {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2.5}
    (problem,) = found(project, speculative=faked)
    assert problem.startswith(f"error {subject} vLLM would start, but")
    accept = {subject: "for benchmarks only", "max_model_lem": "a slip"}
    problems = found(project, {"max-model-len": 10**6}, faked, accept=accept)
    assert [each.split()[:2] for each in problems] == [
        ["warning", subject],
        ["error", "--max-model-len"],
        ["warning", "accept"],
    ]
    assert problems[0].endswith("benchmarks only)") and "mean --max-model-len" in problems[2]


def test_a_profile_accepts_for_itself_and_the_hashes_stay(project):
    profiles = {"long": {"args": {"max-model-len": 10**6}}, "plain": {"args": {"seed": 1}}}

    def judged(**more):
        found(project, **more)
        project.recipe(
            **json.loads((project.root / "recipes/t.yaml").read_text()), profiles=profiles
        )
        opened = open_project(project.root)
        report = opened.check(against=[str(wheels.source("vllm", "0.35.0"))])
        return [each.summary for each in report.results], opened.plan("t").hash

    summaries, plain_hash = judged()
    assert summaries == ["ok", "FAILS", "ok"]
    assert judged(accept={"--max-model-len": "why"}) == (["ok", "warning", "ok"], plain_hash)
    profiles["long"]["accept"] = {"--max-model-len": "why"}
    assert judged() == (["ok", "warning", "ok"], plain_hash)


def test_a_draft_that_names_its_own_target_is_unchecked(project):
    config = {"architectures": ["Eagle3Speculator"], "speculators_config": {}}
    (problem,) = found(project, speculative={"method": "eagle3"}, model=config, version="0.18.0")
    assert problem.startswith("unchecked serve.model")


def test_a_rule_comes_from_the_release_at_hand(project):
    mtp = {"method": "mtp", "num_speculative_tokens": 1}
    setup = project, {"pipeline-parallel-size": 2}, mtp, "deepseek"
    (problem,) = found(*setup, "0.24.0")
    assert problem.startswith("error") and "draft model: Pipeline parallelism is not" in problem
    assert found(*setup, "0.30.0") == []


def test_a_patch_that_lifts_a_rule_is_followed_and_an_old_answer_is_not_kept(project):
    args = {"tensor-parallel-size": 2}
    assert found(project, args, model="nine-heads")
    guard = "if total_num_attention_heads % tensor_parallel_size != 0:"
    project.edit("lift", guard, "if not total_num_attention_heads:", file="vllm/config/model.py")
    assert found(project, args, model="nine-heads", patches="lift") == []


def test_variables_are_converted_as_vllm_does_and_count_in_its_rules(project):
    (problem,) = found(project, env={"VLLM_USE_DEEP_GEMM": "false"})
    assert problem.startswith("error VLLM_USE_DEEP_GEMM") and "int()" in problem
    args = {"max-model-len": 10**6}
    assert found(project, args, env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}) == []
    assert found(project, args, run=CUDA | {"host_env": "VLLM_ALLOW_LONG_MAX_MODEL_LEN"}) == []


def test_the_flags_that_run_adds_for_several_nodes_count(project):
    args = {"distributed-executor-backend": "ray", "tensor-parallel-size": 2}
    (problem,) = found(project, args, run=CUDA | {"nodes": 2})
    assert problem.startswith("error") and "nnodes > 1" in problem and "run.nodes" in problem
    wide, one_node = {"tensor-parallel-size": 16}, CUDA | {"accelerators": 8}
    assert found(project, args | wide, run=one_node) == []
    assert found(project, wide | {"nnodes": 2}, run=one_node) == []


def test_what_is_only_probable_or_poor_is_a_warning(project):
    (problem,) = found(project, {"max-cudagraph-capture-size": 6, "max-num-seqs": 6}, NGRAM)
    assert problem.startswith("warning --max-cudagraph-capture-size") and "24" in problem
    (problem,) = found(project, speculative={"method": "mtp", "num_speculative_tokens": 1})
    assert problem.startswith("warning") and "no MTP layers" in problem


def test_mtp_that_vllm_knows_by_the_architecture_gets_no_warning(project):
    mimo = configs.ALL["llama"] | {"architectures": ["MiMoV2FlashForCausalLM"]}
    mimo |= {"model_type": "mimo_v2_flash"}
    problems = found(project, {}, {"method": "mtp", "num_speculative_tokens": 1}, mimo, "0.36.0")
    assert "names no MTP layers" not in str(problems)


@pytest.mark.parametrize(("more", "is_refused"), [(0, True), (1, False)])
def test_mtp_needs_its_weights_in_the_checkpoint(project, more, is_refused):
    config = configs.ALL["deepseek"]
    names = (f"model.layers.{n}.weight" for n in range(config["num_hidden_layers"] + more))
    index = json.dumps({"weight_map": dict.fromkeys(names, "model.safetensors")})
    folder = project.root.parent / f"model-{len(json.dumps(config))}"
    write_files(folder, {"model.safetensors.index.json": index, "model.safetensors": "x"})
    problems = found(project, {}, {"method": "mtp", "num_speculative_tokens": 1}, config)
    assert ["has no weights for them" in each for each in problems] == [True] * is_refused


@pytest.mark.parametrize("version", ["0.24.0", "0.36.0"])
@pytest.mark.parametrize(
    ("architecture", "kind", "inner"),
    [
        ("Qwen3_5", "qwen3_5", {}),
        ("Gemma4", "gemma4", {"layer_types": ["sliding_attention", "full_attention"]}),
        ("KimiK25", "kimi_k25", {"quantization_config": {"quant_method": "compressed-tensors"}}),
    ],
)
def test_the_shape_of_a_multimodal_model_counts(project, version, architecture, kind, inner):
    config = {"architectures": [f"{architecture}ForConditionalGeneration"], "model_type": kind}
    config |= {"text_config": configs.ALL["llama"] | inner, "vision_config": {"depth": 2}}
    for flag, value in (("max-model-len", 1 << 30), ("tensor-parallel-size", 7)):
        problems = found(project, {flag: value}, None, config, version)
        assert any(each.startswith(f"error --{flag}") for each in problems), problems


def test_a_config_that_lists_every_tensor_is_followed(project):
    skipped = [f"model.layers.{n}" for n in range(20_000)]
    quantised = {"quant_method": "fp8", "activation_scheme": "dynamic", "ignored_layers": skipped}
    assert found(project, model=configs.ALL["llama"] | {"quantization_config": quantised}) == []


def test_modelslim_weights_need_their_description(project):
    setup = project, {"quantization": "ascend"}
    assert "error --quantization /" in str(found(*setup, run={"chip": "ascend-a2"}))
    (folder,) = project.root.parent.glob("model-*")
    write_files(folder, {"quant_model_description.json": "{}"})
    assert "ModelSlim" not in str(found(*setup, run={"chip": "ascend-a2"}))


def test_a_rule_of_one_accelerator_is_an_error_only_if_the_recipe_names_it(project):
    args = {"kda-prefill-backend": "fused"}
    assert found(project, args, run=ROCM) == []
    assert found(project, args, run=CUDA)[0].startswith("error --kda-prefill-backend")
    assert found(project, args, run={})[0].startswith("warning --kda-prefill-backend")


def test_a_class_that_lacks_an_ability_is_named(project):
    (problem,) = found(project, speculative=eagle3(), model="gpt2", version="0.18.0")
    assert problem.startswith("error --speculative-config")
    bloom = configs.ALL["llama"] | {"architectures": ["BloomForCausalLM"], "model_type": "bloom"}
    (problem,) = found(project, {"enable-lora": True}, model=bloom, version="0.18.0")
    assert "error --enable-lora Model does not support LoRA: BloomForCausalLM in vllm/" in problem


def test_a_missing_architecture_names_the_first_release_that_has_it(project):
    m3 = configs.ALL["llama"] | {"architectures": ["MiniMaxM3SparseForConditionalGeneration"]}
    (problem,) = found(project, model=m3, version="0.18.0")
    assert problem.startswith("warning serve.model") and "first has one in 0.24.0" in problem
    (problem,) = found(project, {"model-impl": "vllm"}, model=m3, version="0.18.0")
    assert problem.startswith("error serve.model")
    draft = configs.ALL["llama"] | {"architectures": ["MiniMaxM2ForCausalLM"]}
    (problem,) = found(project, speculative=eagle3(model=draft), version="0.18.0")
    assert problem.startswith("error --speculative-config.model") and "Eagle3MiniMaxM2" in problem


def test_what_vllm_would_not_refuse_is_not_refused(project):
    (problem,) = found(project, {"omni": True, "stage-configs-path": "x"})
    assert problem.startswith("unchecked serve settings")
    project.recipe(serve={"model": "m", "args": {"compilation-config": {"nope": 1}}})
    severities = {
        version: [
            each.severity
            for each in checked(project, against=f"vllm=={version}").problems
            if each.subject.endswith("nope")
        ]
        for version in ("0.12.0", "0.13.0")
    }
    assert severities == {"0.12.0": ["warning"], "0.13.0": ["error"]}


def test_rules_that_need_no_model_hold_when_it_cannot_be_read(project):
    draft = eagle3(model="org/draft", draft_tensor_parallel_size=4)
    project.recipe(
        serve={"model": "org/m", "args": {"tensor-parallel-size": 8}, "speculative": draft}
    )
    assert [each.severity for each in checked(project).problems] == ["unchecked"] * 2 + ["error"]


def without_patches(project, target, **more):
    project.write(
        "recipes/t.yaml", f"extends: builtin:{target}\npatches: !replace []\nprofiles: null\n"
    )
    result = checked(project, **more)
    project.write("recipes/t.yaml", f"extends: builtin:{target}\nprofiles: null\n")
    return result, checked(project, **more)


def eagle3_problems(result):
    return [
        each for each in result.problems if "eagle3" in each.message.lower().replace("-eagle3", "")
    ]


def test_mi355x_fails_on_day_zero_without_its_patch(project, tmp_path):
    source = wheels.source("vllm", "0.24.0")
    day_zero = wheels.without_m3_fix((source / wheels.M3_MODEL).read_text())
    site = linked_copy("0.24.0", tmp_path / "site", {wheels.M3_MODEL: day_zero})
    unpatched, patched = without_patches(project, "mi355x", against=site)
    (error,) = unpatched.errors
    assert "Model does not support EAGLE3 interface" in error.message
    assert wheels.M3_MODEL in error.message
    assert patched.ok and eagle3_problems(patched) == []


def test_spark_fails_without_its_patch_and_where_the_patch_does_not_reach(project):
    unpatched, patched = without_patches(project, "spark", version="0.30.0")
    assert [each.subject for each in unpatched.errors] == ["--speculative-config.method"]
    assert patched.ok and eagle3_problems(patched) == []
    project.write("recipes/t.yaml", "extends: builtin:spark\nenv: {VLLM_USE_V2_MODEL_RUNNER: 0}\n")
    assert eagle3_problems(checked(project, "0.30.0"))[0].severity == "error"


def test_ascend_is_not_ok_without_its_patch(project):
    unpatched, patched = without_patches(project, "ascend", version="0.18.0")
    (problem,) = eagle3_problems(unpatched)
    assert problem.severity == "unchecked" and "eagle3 is only supported for" in problem.message
    assert "plugin, which was not read" in problem.message and patched.ok
    plugin = [str(wheels.source("vllm-ascend", "0.18.0"))]
    unpatched, patched = without_patches(project, "ascend", version="0.18.0", companions=plugin)
    (problem,) = eagle3_problems(unpatched)
    assert problem.severity == "warning" and "vllm_ascend changes that code" in problem.message
    assert patched.ok and eagle3_problems(patched) == []


def test_the_table_says_ok_only_of_what_was_checked(project):
    found(project)
    project.recipe("unread")
    project.write("recipes/yue2.yaml", "extends: builtin:spark-yue2\n")
    against = ["--against", wheels.source("vllm", "0.35.0")]
    rows = [line.split() for line in project.cli("check", *against).stdout.splitlines()]
    assert all(row in rows for row in (["t", "ok"], ["unread", "unchecked"], ["yue2", "unchecked"]))
    assert all(each["ok"] for each in project.json("check", *against)["results"])


@pytest.mark.parametrize("target", ["cpu", "mi355x-stable", "spark-stable"])
def test_a_built_in_recipe_is_followed_to_its_end(target):
    report = open_project(REPO).check(target, against=[str(wheels.source("vllm", "0.36.0"))])
    assert {each.subject for result in report.results for each in result.problems} <= {
        "serve.model",
        "--speculative-config.model",
    }


def test_a_signal_ends_a_check_whose_source_never_would(project, tmp_path):
    slow = "any(len({*range(9999)}) < 0 for _ in range(9999) for _ in range(9999))"
    refusing(project, "slow", slow)
    (problem,) = found(project, patches="slow")
    assert problem.startswith("unchecked serve settings")
    endless = "from vllm_images.check.evaluation import paths\npaths._MOST_STEPS = 10**12\n"
    endless += "paths._MOST_SECONDS = 600\nspend = paths.Paths.spend\n"
    endless += "paths.Paths.spend = lambda s, n: (n > 9000 and print(flush=True), spend(s, n))\n"
    endless += "from vllm_images.cli import main\nmain()"
    command = [sys.executable, "-c", endless, "-C", project.root, "check", "--against"]
    env = os.environ | {"VLLM_IMAGES_CACHE": str(tmp_path / "cache")}
    with Popen([*command, wheels.source("vllm", "0.35.0")], stdout=PIPE, env=env) as process:
        process.stdout.readline()
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGTERM
