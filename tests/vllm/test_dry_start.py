"""A dry start on real vLLM, with no accelerator and no weights."""

import json
import re
import shutil

import pytest

from ci import environments, wheels
from ci.standins import StandIns
from tests.support.project import REPO, run, write_files
from vllm_images import open_project
from vllm_images.runtime.patching.judge import judge_stack
from vllm_images.runtime.serving.probe import RESULT_MARK
from vllm_images.sources.directory import Directory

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
M3 = {
    "architectures": ["MiniMaxM3SparseForConditionalGeneration"],
    "model_type": "minimax_m3_vl",
    "torch_dtype": "bfloat16",
    "text_config": {"num_hidden_layers": 6},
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
    "head_dim": 64,
    "hybrid_layer_pattern": [0] * 8,
    "layernorm_epsilon": 1e-5,
    "vision_config": {"depth": 1, "use_sink": False},
}


def speculating(method="eagle3", **keys):
    settings = {"method": method, "model": "org/draft", "num_speculative_tokens": 3} | keys
    return {"speculative-config": {key: value for key, value in settings.items() if value}}


def dry_starts(folder, version, cases, changed=None):
    """Return each case's stages, on a copy of the installed package with some files changed."""
    python = environments.official(version)
    folder.mkdir(exist_ok=True)
    run("cp", "--recursive", "--symbolic-link", environments.site_packages(python) / "vllm", folder)
    for path in changed or {}:
        (folder / path).unlink()
    write_files(folder, {"cases.json": json.dumps(cases), **(changed or {})})
    env = {"PYTHONPATH": f"{folder}:{REPO / 'src'}", "VLLM_CACHE_ROOT": str(folder / "cache")}
    done = run(python, REPO / "tests/vllm/dry.py", "cases.json", env=env, cwd=folder)
    found = dict(map(json.loads, re.findall(f"{RESULT_MARK}(.*)", done.stdout)))
    print(json.dumps(found, indent=1), done.stderr[-5000:])
    return found


def states(stages):
    return [ok for ok, _ in stages.values()]


@pytest.mark.parametrize("version", environments.VERSIONS)
def test_faults_fail_and_what_needs_more_than_a_config_is_not_tried(tmp_path, version):
    large = {"tensor-parallel-size": 8, "nnodes": 2, "distributed-executor-backend": "mp"}
    large |= {"kv-cache-dtype": "fp8", "reasoning-parser": "deepseek_r1", "revision": "v1"}
    experts = {"tensor-parallel-size": 8, "enable-expert-parallel": True}
    mtp = speculating("mtp", model=None, num_speculative_tokens=1)
    remote = LLAMA | {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    cases = {
        "large": {"config": LLAMA, "draft": DRAFT, "flags": speculating() | large},
        "plain draft": {"config": LLAMA, "draft": LLAMA, "flags": speculating("draft_model")},
        "mtp": {"config": DEEPSEEK, "flags": mtp | experts},
        "quantised": {"config": LLAMA | FP8, "draft": DRAFT, "flags": speculating()},
        "heads": {"config": LLAMA, "flags": {"tensor-parallel-size": 3}},
        "length": {"config": LLAMA, "flags": {"max-model-len": 5000}},
        "doubted": {"config": LLAMA, "flags": {"max-model-len": 5000}, "doubt": "cut"},
        "cpu refuses": {"config": DEEPSEEK, "flags": experts | {"enable-eplb": True}},
        "remote code": {"config": remote, "flags": {"trust-remote-code": True}},
        "no draft": {"config": LLAMA, "flags": speculating(), "draft_lack": "gated"},
        "npu": {"config": LLAMA, "accelerator": "npu"},
    }
    found = dry_starts(tmp_path, version, cases)
    quantised = states(found.pop("quantised"))
    assert False not in quantised and quantised[-1]
    assert {name: states(stages) for name, stages in found.items()} == {
        "large": [True] * 4,
        "plain draft": [True] * 3,
        "mtp": [True] * 3,
        "heads": [False, None],
        "length": [False, None],
        "doubted": [None, None],
        "cpu refuses": [None, None],
        "remote code": [None, None],
        "no draft": [None, True, None, None],
        "npu": [None, None],
    }
    assert "must be divisible" in found["heads"]["config"][1]
    assert "remote code" in found["remote code"]["config"][1]


def test_a_draft_in_a_subfolder_is_found(tmp_path):
    flags = speculating(model=None, subfolder="small")
    found = dry_starts(tmp_path, "0.35.0", {"t": {"config": LLAMA, "draft": DRAFT, "flags": flags}})
    assert states(found["t"]) == [True] * 4


def test_the_class_is_the_one_for_the_recipes_accelerator(tmp_path):
    site = environments.site_packages(environments.official("0.30.0"))
    fixed = (site / wheels.M3_MODEL).read_text()
    broken = re.sub(r"(?m)^(class \w+\([^)]*), SupportsEagle3", r"\1", fixed)
    draft = DRAFT | {"hidden_size": 6144, "vocab_size": 200064}
    flags = open_project(REPO).plan("mi355x").recipe.server.flags
    cases = {
        str(kind): {"config": M3, "draft": draft, "flags": flags, "accelerator": kind}
        for kind in ("rocm", "cuda", None)
    }
    before = dry_starts(tmp_path / "before", "0.30.0", cases, {wheels.M3_MODEL: broken})
    after = dry_starts(tmp_path / "after", "0.30.0", {"rocm": cases["rocm"]})
    assert before["rocm"]["eagle3"] == [False, f"RuntimeError: {REFUSAL}"]
    assert False not in states(before["cuda"])
    assert states(before["None"]) == [True, None, None, None]
    assert states(after["rocm"]) == [True] * 4 and ".amd." in after["rocm"]["model"][1]


def test_a_patch_to_the_runners_helper_counts_for_that_runner_only(tmp_path):
    site = environments.site_packages(environments.official("0.30.0"))
    _, patched = judge_stack(open_project(REPO).plan("spark").patches, Directory(site))
    flags = speculating() | {"language-model-only": True}
    case = {"config": MIMO, "draft": DRAFT, "flags": flags}
    cases = {"V2": case, "V1": case | {"env": {"VLLM_USE_V2_MODEL_RUNNER": "0"}}}
    cases["unmade"] = case | {"config": MIMO | {"vision_config": {"depth": "?"}}, "doubt": "cut"}
    before = dry_starts(tmp_path / "before", "0.30.0", cases)
    after = dry_starts(tmp_path / "after", "0.30.0", cases, patched.changes)
    assert states(before["V2"]) == states(after["V1"]) == [True, True, True, False]
    assert REFUSAL in before["V2"]["eagle3"][1] and states(after["V2"]) == [True] * 4
    # With no instance to look into, the patched helper might yet find a language model.
    assert states(before["unmade"]) == [True, None, True, False]
    assert states(after["unmade"]) == [True, None, True, None]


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
    settings = speculating(model="/models/draft") | {"tensor-parallel-size": 8}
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
            run={"gpus": True, "mounts": f"{models}:/models"},
        )
        built = project.build("--builder", "docker", "--skip-serve-check")
        try:
            found = project.json("verify", "t", code=code)
        finally:
            docker("rmi", "--force", *built["tags"])
        print(found)
        assert found["not_tried"] == []
        return {each["name"]: each["detail"] for each in found["checks"] if not each["ok"]}

    assert verify([], code=1) == {"eagle3": f"RuntimeError: {REFUSAL}"}
    assert verify(["eagle3"], code=0) == {}
