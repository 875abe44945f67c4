"""A dry start on real vLLM, with no accelerator and no weights."""

import json
import re
import shutil

import pytest

from tests.standins import environments, wheels
from tests.standins.bases import StandIns
from tests.support.project import REPO, write_files
from tests.vllm import chips
from tests.vllm.target_configs import OF_TARGET
from vllm_images import open_project
from vllm_images.runtime.patching.judge import judge_stack
from vllm_images.sources.directory import Directory
from vllm_images.verifier.dry.request import stages

pytestmark = pytest.mark.vllm
REFUSAL = "Model does not support EAGLE3 interface"
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_hidden_layers": 8,
    "max_position_embeddings": 4096,
    "vocab_size": 1024,
}
DRAFT = LLAMA | {"num_hidden_layers": 1, "draft_vocab_size": 512}
FP8 = {
    "quantization_config": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    }
}
DEEPSEEK = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 5,
    "num_nextn_predict_layers": 1,
}
M3 = chips.CONFIGS["m3"] | {
    "image_token_index": 200025,
    "vision_config": {
        "img_token_compression_config": {"temporal_patch_size": 2, "spatial_merge_size": 2},
        "hidden_size": 1280,
        "intermediate_size": 1280,
        "layer_norm_eps": 1e-5,
        "num_attention_heads": 16,
        "num_channels": 3,
        "num_hidden_layers": 1,
        "patch_size": 14,
    },
}
MIMO = LLAMA | {
    "architectures": ["MiMoV2OmniForCausalLM"],
    "attention_bias": False,
    "image_token_id": 1000,
    "head_dim": 64,
    "hybrid_layer_pattern": [0] * 8,
    "layernorm_epsilon": 1e-5,
    "vision_config": {"depth": 1, "use_sink": False},
}
MIMO_EXPERTS = {
    "max_position_embeddings": 300000,
    "moe_layer_freq": [0] + [1] * 7,
    "moe_intermediate_size": 512,
    "n_routed_experts": 16,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
}
DFLASH = LLAMA | {
    "architectures": ["DFlashDraftModel"],
    "model_type": "qwen3",
    "num_hidden_layers": 2,
    "head_dim": 64,
    "dflash_config": {"target_layer_ids": [1, 5], "mask_token_id": 3},
}


def speculating(method="eagle3", **keys):
    settings = {"method": method, "model": "org/draft", "num_speculative_tokens": 3} | keys
    return {"speculative-config": {key: value for key, value in settings.items() if value}}


def dry_starts(folder, version, cases, changed=None):
    found = chips.dry_starts(folder, version, cases, changed)
    print(json.dumps(found, indent=1))
    return {name: each["stages"] for name, each in found.items()}


def states(stages):
    return [ok for ok, _ in stages.values()]


@pytest.mark.parametrize("version", environments.VERSIONS)
def test_faults_fail_and_what_needs_more_than_a_config_is_not_tried(tmp_path, version):
    large = {"tensor-parallel-size": 8, "nnodes": 2, "distributed-executor-backend": "mp"}
    large |= {"kv-cache-dtype": "fp8", "reasoning-parser": "deepseek_r1", "revision": "v1"}
    experts = {"tensor-parallel-size": 8, "enable-expert-parallel": True}
    mtp = speculating("mtp", model=None, num_speculative_tokens=1)
    remote = LLAMA | {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    no_chip = {"names_chip": False}
    cases = {
        "large": {"config": LLAMA, "draft": DRAFT, "flags": speculating() | large},
        "plain draft": {"config": LLAMA, "draft": LLAMA, "flags": speculating("draft_model")},
        "mtp": {"config": DEEPSEEK, "flags": mtp | experts},
        "quantised": {"config": LLAMA | FP8, "draft": DRAFT, "flags": speculating()},
        "heads": {"config": LLAMA, "flags": {"tensor-parallel-size": 3}},
        "length": {"config": LLAMA, "flags": {"max-model-len": 5000}},
        "doubted": {"config": LLAMA, "flags": {"max-model-len": 5000}, "doubt": "cut"},
        "any chip": {"config": LLAMA, "flags": {"attention-backend": "TRITON_MLA"}, **no_chip},
        "remote code": {"config": remote, "flags": {"trust-remote-code": True}},
        "no draft": {"config": LLAMA, "flags": speculating(), "draft_lack": "gated"},
        "npu": {"config": LLAMA, "accelerator": "npu"},
    }
    found = dry_starts(tmp_path, version, cases)
    assert {name: states(stages) for name, stages in found.items()} == {
        "large": [True] * 5,
        "plain draft": [True] * 4,
        "mtp": [True] * 4,
        "quantised": [True] * 5,
        "heads": [False, None, None],
        "length": [False, None, None],
        "doubted": [None, None, None],
        "any chip": [True, None, None],
        "remote code": [None, None, None],
        "no draft": [None, True, None, None, True],
        "npu": [None, None, None],
    }
    assert "must be divisible" in found["heads"]["config"][1]
    assert "remote code" in found["remote code"]["config"][1]


def test_a_layout_that_the_models_shape_rules_out_fails(tmp_path):
    moe, heads = chips.CONFIGS["moe"] | {"num_experts": 128}, {"num_attention_heads": 48}
    balanced = {"data-parallel-size": 3, "enable-expert-parallel": True, "enable-eplb": True}
    balanced["eplb-config"] = {"num_redundant_experts": 0}  # or this release adds one itself
    cases = {
        "experts": {"config": moe, "flags": balanced},
        "heads": {"config": chips.CONFIGS["qwen"] | heads, "flags": {"tensor-parallel-size": 3}},
    }
    found = dry_starts(tmp_path / "a", "0.36.0", cases)
    blocks = {"config": moe | FP8 | {"moe_intermediate_size": 1536}, "chip": "mi300x"}
    blocks["flags"] = {"tensor-parallel-size": 8}
    found |= dry_starts(tmp_path / "b", "0.24.0", {"blocks": blocks})
    assert [name for name, stages in found.items() if False not in states(stages)] == []


def test_a_draft_is_found_in_a_subfolder_and_on_a_pipelines_last_stage(tmp_path):
    flags = speculating(model=None, subfolder="small")
    piped = speculating("mtp", model=None, num_speculative_tokens=1) | {"pipeline-parallel-size": 2}
    cases = {"t": {"config": LLAMA, "draft": DRAFT, "flags": flags}}
    found = dry_starts(tmp_path, "0.35.0", cases | {"piped": {"config": DEEPSEEK, "flags": piped}})
    assert states(found["t"]) == [True] * 5 and states(found["piped"])[:3] == [True] * 3
    assert found["piped"]["cache"][0] is not False  # the other stage's layers are not made
    assert "MTP" in found["piped"]["draft"][1]


def test_the_class_is_the_one_for_the_recipes_accelerator(tmp_path):
    site = environments.site_packages(environments.official("0.30.0"))
    fixed = (site / wheels.M3_MODEL).read_text()
    broken = re.sub(r"(?m)^(class \w+\([^)]*), SupportsEagle3", r"\1", fixed)
    draft = DRAFT | {"hidden_size": 6144, "vocab_size": 200064}
    flags = open_project(REPO).plan("mi355x").recipe.server.flags
    case = {"config": M3, "draft": draft, "flags": flags}
    cases = {"rocm": case | {"chip": "mi355x"}, "cuda": case | {"chip": "b200"}}
    before = dry_starts(tmp_path / "before", "0.30.0", cases, {wheels.M3_MODEL: broken})
    after = dry_starts(tmp_path / "after", "0.30.0", {"rocm": cases["rocm"]})
    assert before["rocm"]["eagle3"] == [False, f"RuntimeError: {REFUSAL}"]
    assert False not in states(before["cuda"])
    assert states(after["rocm"]) == [True] * 5 and ".amd." in after["rocm"]["model"][1]


def test_a_patch_to_the_runners_helper_counts_for_that_runner_only(tmp_path):
    site = environments.site_packages(environments.official("0.30.0"))
    _, patched = judge_stack(open_project(REPO).plan("spark").patches, Directory(site))
    flags = speculating() | {"language-model-only": True}
    case = {"config": MIMO, "draft": DRAFT, "flags": flags}
    cases = {"V2": case, "V1": case | {"env": {"VLLM_USE_V2_MODEL_RUNNER": "0"}}}
    before = dry_starts(tmp_path / "before", "0.30.0", cases)
    after = dry_starts(tmp_path / "after", "0.30.0", cases, patched.changes)
    for ok, detail in (before["V2"]["eagle3"], after["V1"]["eagle3"]):
        assert ok is False and REFUSAL in detail
    assert states(after["V2"]) == [True] * 5


@pytest.mark.parametrize(
    ("target", "version"),
    [
        *((f"{chip}-stable", "0.27.1") for chip in ("mi300x", "mi325x", "mi355x")),
        ("mi355x", "0.36.0"),
        ("spark-stable", "0.35.0"),
        *((name, "0.27.1" if name == "spark-nemotron" else "0.36.0") for name in OF_TARGET),
    ],
)
def test_a_built_in_targets_classes_are_made(tmp_path, target, version):
    plan = open_project(REPO).plan(target)
    run, flags = plan.recipe.values.run, plan.recipe.server.flags
    model, draft = M3, DRAFT | {"hidden_size": 6144, "vocab_size": 200064}
    if "MXFP4" in plan.recipe.server.model:
        model = model | {"quantization_config": chips.CONFIGS["moe_mxfp4"]["quantization_config"]}
    if run.chip == "gb10":
        model, draft = MIMO | MIMO_EXPERTS | FP8, DFLASH
    model, draft = OF_TARGET.get(target, (model, draft))
    case = {"config": model, "draft": draft, "flags": flags, "env": plan.env}
    found = dry_starts(
        tmp_path, version, {"t": case | {"chip": run.chip, "devices": run.accelerators}}
    )
    # Its cache takes its layout from AITER, which is a mock here.
    judged = len(stages(flags)) - (target == "mi355x-deepseek")
    assert states(found["t"])[:judged] == [True] * judged


def test_a_posing_that_fails_is_not_tried_and_a_slip_in_a_patch_fails(tmp_path):
    site = environments.site_packages(environments.official("0.36.0"))
    file, line = "vllm/model_executor/layers/linear.py", "        self.input_size = input_size\n"
    source, cases = (site / file).read_text(), {"t": {"config": LLAMA, "patched": [file]}}
    needs_more = source.replace(line, "        raise ValueError('a sensor gave no answer')\n")
    found = dry_starts(tmp_path / "a", "0.36.0", cases, {file: needs_more})["t"]
    assert states(found) == [True, None, None] and "even a stock model" in found["model"][1]
    slipped = source.replace(line, "        self.input_size = input_sise\n")
    found = dry_starts(tmp_path / "b", "0.36.0", cases, {file: slipped})["t"]
    assert found["model"] == [False, "NameError: name 'input_sise' is not defined"]


@pytest.fixture
def base(docker, tmp_path):
    image = docker.load(environments.cpu_base(StandIns(tmp_path / "base")))
    shutil.rmtree(tmp_path / "base")
    yield image
    docker("rmi", "--force", image)


def test_verify_fails_on_a_class_without_eagle3_and_passes_once_it_is_patched(
    docker, project, base, tmp_path
):
    model = LLAMA | {"architectures": ["StableLmForCausalLM"], "model_type": "stablelm"}
    configs = {"model/config.json": json.dumps(model), "draft/config.json": json.dumps(DRAFT)}
    models = write_files(tmp_path / "models", configs)
    settings = speculating(model="/models/draft")
    interfaces = "from .interfaces import SupportsPP\n"
    changes = {
        interfaces: "from .interfaces import EagleModelMixin, SupportsEagle3, SupportsPP\n",
        "StableLMEpochModel(nn.Module):": "StableLMEpochModel(nn.Module, EagleModelMixin):",
        "(nn.Module, SupportsPP):": "(nn.Module, SupportsPP, SupportsEagle3):",
    }
    file = "vllm/model_executor/models/stablelm.py"
    edits = [{"file": file, "find": old, "replace": new} for old, new in changes.items()]
    project.patch("eagle3", edits=edits)

    def verify(patches, code):
        project.recipe(
            base=base,
            patches=patches,
            serve={"model": "/models/model", "args": settings},
            env={"VLLM_TARGET_DEVICE": "cpu"},
            run={"mounts": f"{models}:/models"},
        )
        built = project.build("--builder", "docker", "--skip-serve-check")
        try:
            found = project.json("verify", "t", code=code)
        finally:
            docker("rmi", "--force", *built["tags"])
        print(found)
        assert code or found["not_tried"] == []
        return {each["name"]: each["detail"] for each in found["checks"] if not each["ok"]}

    ((stage, detail),) = verify([], code=1).items()
    assert stage == "eagle3" and REFUSAL in detail
    assert verify(["eagle3"], code=0) == {}
