"""What `check` knows of the chip and of the image, on real releases."""

import json

import pytest

from tests.standins import wheels
from tests.standins.layouts import tree
from tests.support.project import REPO, write_files
from tests.vllm import chips
from vllm_images import open_project

AITER = chips.AITER
CONFIGS = chips.CONFIGS | {
    "speculators": {
        "architectures": ["Eagle3Speculator"],
        "speculators_model_type": "eagle3",
        "speculators_config": {"verifier": {"name_or_path": "org/model"}},
        "draft_vocab_size": 32000,
        "transformer_layer_config": chips.CONFIGS["head"],
    }
}
_FP4 = {"quant_algo": "NVFP4", "group_size": 16, "kv_cache_quant_algo": None, "exclude_modules": []}
_NVFP4 = {"producer": {"name": "modelopt"}, "quantization": _FP4}
CONFIGS["modelopt"] = CONFIGS["qwen"] | {"quantization_config": _NVFP4}
CONFIGS["parallel"] = CONFIGS["speculators"] | {"speculators_model_type": "peagle"}


def problems(project, chip, model, args=None, against=None, **recipe):
    configs = {f"{name}/config.json": json.dumps(each) for name, each in CONFIGS.items()}
    configs |= {f"{name}/model.safetensors": "x" for name in CONFIGS}
    if (args or {}).get("quantization") == "ascend":
        configs[f"{model}/quant_model_description.json"] = "{}"
    models = write_files(project.root.parent / "models", configs)
    run = {"chip": chip, "mounts": f"{models}:/models"} | recipe.pop("run", {})
    recipe = {"platform": "linux/arm64"} | recipe if chip == "gb10" else recipe
    serve = {"model": f"/models/{model}", "args": args or {}}
    project.recipe(serve=serve, run={key: v for key, v in run.items() if v is not None}, **recipe)
    sources = [] if "base" in recipe else against or [wheels.source("vllm", "0.36.0")]
    names = list(map(str, sources))
    (result,) = open_project(project.root).check(against=names[:1], companions=names[1:]).results
    return [" ".join(each[:3]) for each in result.problems]


@pytest.mark.parametrize(
    ("chip", "model", "args", "expected"),
    [
        ("mi300x", "oss", {"attention-backend": "ROCM_ATTN"}, "sinks not supported"),
        ("mi355x", "ds", {"attention-backend": "TRITON_ATTN"}, "MLA not supported"),
        ("mi300x", "m3", {"block-size": 16}, "supports only the block sizes [128]"),
        ("gb10", "qwen", {"attention-backend": "FLASH_ATTN", "kv-cache-dtype": "fp8"}, "FP8 KV"),
        ("mi300x", "qwen", {"attention-backend": "FLASHINFER"}, "only for cuda"),
        ("gb10", "ds", {"attention-backend": "FLASHINFER_MLA"}, "compute capability"),
        ("mi300x", "llama", {"block-size": 1}, "No valid attention backend"),
        ("mi300x", "llama", {"attention-backend": "aiter"}, "Unknown attention backend"),
    ],
)
def test_a_back_end_that_does_not_suit_is_an_error(project, chip, model, args, expected):
    errors = [each for each in problems(project, chip, model, args) if each.startswith("error")]
    assert len(errors) == 1 and errors[0].split()[1][2:] in args and expected in errors[0]


def test_a_rule_of_one_chip_counts_on_it_and_only_warns_if_the_chip_is_inherited(project):
    args = {"enable-mamba-cache-stochastic-rounding": True, "mamba-ssm-cache-dtype": "float16"}
    assert problems(project, "mi355x", "nemo", args) == []
    assert problems(project, None, "nemo", args, run={"resource": "amd.com/gpu"}) == []
    assert problems(project, "gb10", "nemo", args)[0].startswith("error")
    (problem,) = problems(project, None, "nemo", args, extends="builtin:shared/dgx-spark.yaml")
    assert problem.startswith("warning") and "set run.chip to your own chip" in problem


def test_a_choice_of_kernels_is_left_to_the_dry_start(project):
    assert problems(project, "mi300x", "ds", {"moe-backend": "aiter"}) == []
    against = ["--against", wheels.source("vllm", "0.36.0")]
    (result,) = project.json("check", *against)["results"]
    assert result["left_to_verify"] == ["--moe-backend"]
    assert ", 1 setting left to verify" in project.cli("check", *against).stdout
    assert problems(project, "mi300x", "ds", {"attention-backend": "TRITON_MLA"}) == []


def test_the_block_size_of_a_built_in_target_is_judged_with_no_hub(project):
    project.write(
        "recipes/t.yaml", "extends: builtin:mi355x-stable\nserve: {args: {block-size: 16}}"
    )
    report = open_project(project.root).check(against=[str(wheels.source("vllm", "0.27.1"))])
    assert [each.subject for each in report.results[0].errors] == ["--block-size"]


FLASHCOMM = {"VLLM_ASCEND_ENABLE_FLASHCOMM1": "1"}


@pytest.mark.parametrize(
    ("model", "args", "env", "expected"),
    [
        (
            "qwen",
            {"quantization": "ascend", "tensor-parallel-size": 2, "kv-cache-dtype": "auto"},
            FLASHCOMM,
            "",
        ),
        ("qwen_awq", {}, {}, "error serve.model awq quantization is currently not supported"),
        ("qwen", {}, FLASHCOMM, "error VLLM_ASCEND_ENABLE_FLASHCOMM1 Flash Comm v1 is only"),
        ("qwen", {"quantization": "acsend"}, {}, "error --quantization Unknown quantization"),
        (
            "qwen",
            {"tensor-parallel-size": 4},
            {"ASCEND_RT_VISIBLE_DEVICES": "0,1"},
            "error ASCEND_RT_VISIBLE_DEVICES tensor-parallel-size 4 needs 4 accelerators",
        ),
        (
            "qwen",
            {"additional-config": {"enable_cpu_bindng": True, "enable_flashcomm1": False}},
            {},
            "warning --additional-config.enable_cpu_bindng vllm_ascend does not read it; did you",
        ),
    ],
)
def test_ascend_is_judged_by_its_plugins_own_rules(project, model, args, env, expected):
    sources = [wheels.source(name, "0.23.0") for name in ("vllm", "vllm-ascend")]
    found = problems(project, "ascend-a2", model, args, sources, env=env)
    assert [each[: len(expected)] for each in found] == [expected] * bool(expected), found


def test_a_misspelt_connector_is_an_error(project):
    given = {"kv-transfer-config": {"kv_connector": "MoRIOConnector", "kv_role": "kv_both"}}
    (problem,) = problems(project, "mi300x", "qwen", given)
    assert problem.startswith("error") and "did you mean MoRIIOConnector" in problem


def test_a_draft_in_the_speculators_format_is_read(project):
    def with_draft(name):
        draft = {"method": "eagle3", "model": f"/models/{name}", "num_speculative_tokens": 3}
        return problems(project, "mi300x", "llama", {"speculative-config": draft})

    assert with_draft("speculators") == []
    assert "P-EAGLE (parallel drafting EAGLE-3) is not supported" in with_draft("parallel")[0]


def test_what_the_host_lacks_is_a_warning(project):
    run = {"nodes": 2, "devices": "/dev/infiniband"}
    args = {"tensor-parallel-size": 2}
    (problem,) = problems(project, "gb10", "qwen", args, run=run)
    assert problem.startswith("warning run.devices") and "memlock" in problem
    assert problems(project, "gb10", "qwen", args, run=run | {"ulimits": {"memlock": "-1"}}) == []
    (problem,) = problems(project, "gb10", "qwen", platform="linux/amd64")
    assert problem.startswith("warning run.chip")
    found = problems(project, "gb10", "qwen", run={"accelerators": 0, "gpus": True})
    assert any(each.startswith("warning run.gpus") for each in found)


@pytest.fixture(scope="module")
def base(standins):
    site = standins.system.site
    release = standins.layer(tree(wheels.source("vllm", "0.27.1"), site))
    return lambda **files: standins.base(release, {f"{site}/{k}": v for k, v in files.items()})


def test_another_vendors_build_is_the_wrong_image(project, base):
    cuda = base(**{"torch-2.13.0+cu130.dist-info/METADATA": ""})
    (problem,) = problems(project, "mi300x", "qwen", base=cuda)
    assert problem.startswith(
        "error base the base is the wrong image for rocm: its torch is 2.13.0+cu"
    )
    assert problems(project, "h100", "qwen", base=cuda) == []
    assert "it lacks vllm-ascend" in problems(project, "ascend-a2", "qwen", base=cuda)[0]
    project.cli("lock")
    assert problems(project, "mi300x", "qwen", base=cuda) == [problem]


@pytest.mark.parametrize(
    ("model", "args", "package"),
    [
        ("qwen", {"distributed-executor-backend": "ray"}, "ray"),
        ("qwen", {"speculative-config": {"method": "suffix"}}, "arctic_inference"),
        ("moe_mxfp4", {}, "quark"),
        (
            "qwen",
            {
                "kv-transfer-config": {"kv_connector": "Mine", "kv_role": "kv_both"}
                | {"kv_connector_module_path": "mine.connector"}
            },
            "mine",
        ),
    ],
)
def test_a_package_that_the_image_lacks_is_named(project, base, model, args, package):
    (problem,) = problems(project, "mi300x", model, args, base=base(**{"other.py": ""}))
    assert problem.startswith("error") and f"the package {package}," in problem
    assert problems(project, "mi300x", model, args, base=base(**{f"{package}/a.py": ""})) == []
    assert problems(project, "mi300x", model, args, [wheels.source("vllm", "0.27.1")]) == []


def test_a_near_miss_of_one_of_aiters_variables_is_a_warning(project, base):
    image = base(**{"aiter/__init__.py": "", "aiter/jit/core.py": "getenv('AITER_ONLINE_TUNE')"})
    env = dict.fromkeys(["AITER_ONLINE_TUNE", "AITER_ONLIN_TUNE", "AITER_IN_COMPILED_CODE"], "1")
    (problem,) = problems(project, "mi300x", "qwen", base=image, env=env)
    assert problem.startswith("warning AITER_ONLIN_TUNE") and "mean AITER_ONLINE_TUNE" in problem


def test_every_built_in_target_but_the_cpu_has_a_chip():
    plans = open_project(REPO).plans()
    assert [each.name for each in plans if not each.recipe.values.run.chip] == ["cpu"]


@pytest.mark.parametrize("version", ["0.27.1", "0.36.0"])
def test_a_reasoning_parser_leaves_the_rest_judged(project, version):
    args, against = {"reasoning-parser": "qwen3"}, [wheels.source("vllm", version)]
    assert problems(project, "mi355x", "qwen", args, against) == []
    (found,) = problems(project, "mi355x", "qwen", args | {"tensor-parallel-size": 6}, against)
    assert found.startswith("error --tensor-parallel-size")


def test_a_checkpoint_may_override_the_quantisation_flag(project):
    assert problems(project, "mi355x", "modelopt", {"quantization": "fp4"}) == []
    (found,) = problems(project, "mi355x", "moe_awq", {"quantization": "aqw"})
    assert found.startswith("error --quantization")
