"""Whether a recipe fits in memory, from a checkpoint's sizes and its config.json."""

import json
import random
import re

import pytest

from tests.support import hub as hubs
from tests.support.project import open_workspace, write_files
from tests.vllm.test_memory import CONFIGS
from vllm_images import open_project
from vllm_images.catalog.lock import CheckpointFiles
from vllm_images.check.memory import memory_problems
from vllm_images.errors import BadInput
from vllm_images.memory.estimate import GIB, estimate, logged
from vllm_images.models import config_file
from vllm_images.models.facts import ModelFacts, Served
from vllm_images.models.sizes import listed_files
from vllm_images.runtime.patching.tree import Overlay
from vllm_images.sources.wheel import Wheel

LLAMA_70B, QWEN_32B = 141_107_412_992, 65_524_246_528
SPARK, TP = {"chip": "gb10"}, "tensor-parallel-size"
M2_AWQ = CONFIGS["m2"] | {"quantization_config": CONFIGS["moe_awq"]["quantization_config"]}
QWEN_8B = CONFIGS["qwen"] | {
    "hidden_size": 4096,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
}


def vllm_with(source):
    return Overlay(Wheel([], bytes), {"vllm/config/cache.py": source.encode()})


TREE = vllm_with("    gpu_memory_utilization: float = Field(default=0.92, gt=0, le=1)\n")


def judged(
    project, config, size, args=None, run=SPARK, tree=TREE, draft=None, share=False, **recipe
):
    project.recipe(serve={"model": "org/model", "args": args or {}}, run=run, **recipe)
    recipe = project.plan().recipe
    served = Served(
        ModelFacts("org/model", config, files=CheckpointFiles(weight_bytes=size)), draft
    )
    every = {each.title: served for each in recipe.variants}
    found = estimate(recipe, served, tree)
    problems = [" ".join(each[:3]) for each in memory_problems(recipe, found, every, tree)]
    return found, [each for each in problems if share or "this vLLM's default" not in each]


def test_a_model_larger_than_the_chip_is_an_error_that_says_what_would_fit(project):
    profiles = {"two": {"args": {TP: 2, "max-model-len": 8192}}, "short": {"args": {"seed": 1}}}
    _, (problem,) = judged(project, CONFIGS["llama"], LLAMA_70B, profiles=profiles)
    assert problem.startswith(
        "error memory the model does not fit: each GPU needs 131.4 GiB of weights"
    )
    assert "budget of 112.0 GiB" in problem and problem.endswith(f"`{TP}: 2`, or the profile two")


@pytest.mark.parametrize("size", [121e9, 131e9])
def test_a_near_miss_is_a_warning_with_a_length_that_is_safe(project, size):
    args = {TP: 2, "gpu-memory-utilization": 0.8, "max-model-len": 196608}
    found, (problem,) = judged(project, M2_AWQ, int(size), args)
    assert found.cache.of_request(196608) == 23.25 * GIB  # as the report of this failure has it
    length = int(problem.partition("`max-model-len: ")[2].partition("`")[0])
    assert problem.startswith("warning") and "fp8" in problem and 100_000 < length <= 190_272
    assert judged(project, M2_AWQ, int(size), args | {"max-model-len": length})[1] == []


# Public logs of servers that started: the device, its share, the weights and the length.
@pytest.mark.parametrize(
    ("config", "run", "args", "gib"),
    [
        (M2_AWQ, SPARK, {TP: 2, "gpu-memory-utilization": 0.85, "max-model-len": 196608}, 122),
        (
            QWEN_8B,
            {"memory": "22.06GiB"},
            {"gpu-memory-utilization": 0.9, "max-model-len": 20224},
            15.27,
        ),
        (CONFIGS["small"], {"memory": "24564MiB"}, {"gpu-memory-utilization": 0.85}, 2.98),
        (CONFIGS["oss"], {"memory": "79GiB"}, {"gpu-memory-utilization": 0.65}, 13.72),
    ],
)
def test_what_is_reported_to_start_is_no_error(project, config, run, args, gib):
    _, problems = judged(project, config, int(gib * GIB), args, run)
    assert not any(each.startswith("error") for each in problems)


def test_too_large_a_share_of_a_sparks_memory_is_a_warning(project):
    args = {"gpu-memory-utilization": 0.93}
    (problem,) = judged(project, CONFIGS["qwen"], QWEN_32B, args)[1]
    assert problem.startswith("warning --gpu-memory-utilization 0.93 leaves the host only 8.5 GiB")
    assert judged(project, CONFIGS["qwen"], QWEN_32B, args, {"chip": "h200"})[1] == []
    (problem,) = judged(project, CONFIGS["qwen"], QWEN_32B, share=True)[1]
    assert problem.startswith("warning --gpu-memory-utilization this vLLM's default of 0.92")


@pytest.mark.parametrize(
    ("keys", "args"),
    [
        ({}, {"cpu-offload-gb": 80}),
        ({}, {"quantization": "fp8"}),
        ({"engram_config": {"size": 1}}, {}),
        ({}, {"hf-overrides": {"num_hidden_layers": 2}}),
    ],
)
def test_where_weights_may_stay_off_the_accelerator_nothing_is_refused(project, keys, args):
    (problem,) = judged(project, CONFIGS["llama"] | keys, LLAMA_70B, args)[1]
    assert (
        problem.startswith("unchecked memory the model may not fit") and "fewer weights" in problem
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"compress_ratios": [4]},
        {"num_kv_shared_layers": 9},
        {"layer_types": ["new"] * 64},
        {"sliding_window": 9},
    ],
)
def test_the_cache_of_a_new_kind_of_model_is_not_guessed(project, keys):
    found, (problem,) = judged(project, CONFIGS["qwen"] | keys, QWEN_32B, {"max-model-len": "9M"})
    assert found.memory.kv_per_token is None and problem.startswith(
        "unchecked memory cannot size the KV cache"
    )


_VISION = {"vision_config": {"hidden_size": 1280, "num_hidden_layers": 32}}


@pytest.mark.parametrize(
    ("keys", "args", "size"),
    [
        (_VISION, {"language-model-only": True}, 1),
        (_VISION, {"limit-mm-per-prompt": {"image": 0}}, 1),
        ({}, {"cpu-offload-gb": 4}, 1),
        ({}, {"quantization": "fp8"}, 7),
        ({"engram_config": {"size": 1}}, {}, 7),
    ],
)
def test_what_misses_by_more_than_a_doubt_is_an_error(project, keys, args, size):
    config = CONFIGS["llama"] | keys | {"num_hidden_layers": 80 * size}
    (problem,) = judged(project, config, LLAMA_70B * size, args)[1]
    assert problem.startswith("error memory the model does not fit")


def test_encoders_that_are_off_take_no_memory(project):
    config, size = CONFIGS["qwen"] | _VISION, QWEN_32B + 1_258_291_200
    off = judged(project, config, size, {"language-model-only": True})[0].weights
    assert off.least < off.likely == QWEN_32B < judged(project, config, size)[0].weights.likely


def test_a_checkpoint_of_32_bits_is_halved_whatever_its_config_says(project):
    found, problems = judged(project, CONFIGS["qwen"], 2 * QWEN_32B)
    assert (found.weights.likely, problems) == (QWEN_32B, [])


def test_groups_of_experts_are_shared_out_too(project):
    config = CONFIGS["mixtral"] | {"num_local_experts": None, "moe_num_experts": [4, 4]}
    args = {"data-parallel-size": 8, "enable-expert-parallel": True}
    assert judged(project, config, 93_405_585_408, args, {"memory": "40GiB"})[1] == []


def test_a_model_that_reads_both_ways_is_not_refused_for_a_cache(project):
    args = {"max-model-len": "9M"}
    assert judged(project, CONFIGS["qwen"], QWEN_32B, args)[1][0].startswith("error")
    (problem,) = judged(project, CONFIGS["qwen"] | {"is_causal": False}, QWEN_32B, args)[1]
    assert problem.startswith("unchecked")


@pytest.mark.parametrize(
    ("chip", "env", "times"),
    [
        ("mi300x", {}, 1.94),
        ("mi300x", {"VLLM_ROCM_USE_AITER": "1"}, 1.03),
        ("mi300x", {"VLLM_MXFP8_EMULATION_DEQUANT_AT_LOAD": "0"}, 1),
        ("mi355x", {}, 1),
    ],
)
def test_mxfp8_counts_as_it_is_after_loading(project, chip, env, times):
    config = CONFIGS["mixtral"] | {"quantization_config": {"quant_method": "mxfp8"}}
    project.recipe(run={"chip": chip}, env=env)
    served = Served(
        ModelFacts("org/model", config, files=CheckpointFiles(weight_bytes=48_400_000_000))
    )
    weights = estimate(project.plan().recipe, served, None).weights
    assert weights.likely / 48.4e9 == pytest.approx(times, rel=0.01) and weights.least < 48.4e9


_PLAIN = CONFIGS["qwen"]  # 64 layers with 8 KV heads of 128
_LATENT = CONFIGS["ds32"] | {"num_hidden_layers": 10}


@pytest.mark.parametrize(
    ("config", "per_token"),
    [
        ({"text_config": _PLAIN, "img_token_compression_config": {"a": 1}}, 64 * 2048),
        (_PLAIN | {"attn_type_list": [1, 0] * 32, "ignore_index": -100}, 32 * 2048),
        (_PLAIN | {"model_type": "llama4_text", "attention_chunk_size": 8192}, 16 * 2048),
        (_PLAIN | {"no_rope_layers": [1, 0] * 32, "attention_chunk_size": 8192}, 32 * 2048),
        (CONFIGS["gemma3"] | {"sliding_window_pattern": None}, 10 * 4096),
        (
            CONFIGS["gemma3"]
            | {"global_head_dim": 512, "num_global_key_value_heads": 2, "attention_k_eq_v": True},
            10 * 2048,
        ),
        (_LATENT | {"index_topk_freq": 4, "index_skip_topk_offset": 3}, 10 * 576 + 4 * 132),
        (_LATENT | {"index_topk": 0, "linear_attn_config": {"full_attn_layers": [4, 8]}}, 2 * 576),
        (_LATENT | {"compress_ratios": [0, 0] + [4, 128] * 4}, 584 + 18 + 132),
    ],
)
def test_only_the_layers_whose_cache_grows_count(project, config, per_token):
    found, _ = judged(project, config, 1, {"kv-cache-dtype": "fp8"}, {"chip": "mi300x"})
    assert found.memory.kv_per_token == per_token


def test_a_cache_of_a_given_size_must_hold_one_request(project):
    args = {"kv-cache-memory-bytes": "5G", "max-model-len": 20480}
    found, problems = judged(project, CONFIGS["qwen"], QWEN_32B, args)
    assert (found.memory.kv_tokens, problems) == (20480, [])
    (problem,) = judged(project, CONFIGS["qwen"], QWEN_32B, args | {"max-model-len": 40960})[1]
    assert problem.startswith("error") and "`max-model-len: 20480`" in problem


def test_a_length_that_vllm_fits_is_never_too_long(project):
    args = {"gpu-memory-utilization": 0.55}
    assert judged(project, CONFIGS["qwen"], QWEN_32B, args)[1][0].startswith("error")
    (problem,) = judged(project, CONFIGS["qwen"], QWEN_32B, args | {"max-model-len": -1})[1]
    assert problem.startswith("warning")


def test_the_default_share_is_the_releases_own(project):
    grows = "    DEFAULT_GPU_MEMORY_UTILIZATION: float = 0.92\n"
    grows += "        if self.enable_extensible_kv_cache:\n            return 1.0\n"
    trees = (TREE, vllm_with(grows), vllm_with("    gpu_memory_utilization: float = 0.9\n"))
    run = {"chip": "h100", "memory": "100GiB"}
    budgets = [judged(project, CONFIGS["qwen"], 1, None, run, each)[0].budget for each in trees]
    assert [round(each / GIB) for each in budgets] == [92, 100, 90]


def test_a_draft_adds_its_weights_and_its_layers(project):
    args = {TP: 2, "speculative-config": {"method": "eagle3", "model": "org/draft"}}
    draft = ModelFacts(
        "org/draft",
        CONFIGS["llama"] | {"num_hidden_layers": 1},
        files=CheckpointFiles(weight_bytes=2 * GIB),
    )
    alone = judged(project, CONFIGS["llama"], LLAMA_70B, {TP: 2})[0].memory
    both = judged(project, CONFIGS["llama"], LLAMA_70B, args, draft=draft)[0].memory
    assert (both.weights - alone.weights, both.kv_per_token / alone.kv_per_token) == (GIB, 81 / 80)


def test_an_inherited_chip_only_warns(project):
    how = {"run": {}, "extends": "builtin:shared/dgx-spark.yaml"}
    assert judged(project, CONFIGS["llama"], LLAMA_70B, **how)[1][0].startswith("warning")


def test_no_config_json_stops_the_estimate(project):
    chance, values = random.Random(1), [None, 0, -1, 10**30, 1.5, "x", [], [[]], {}, {"a": 1}, True]
    project.recipe(serve={"model": "org/model", "args": {TP: 2}}, run=SPARK)
    recipe = project.plan().recipe
    for _ in range(1500):
        config = dict(CONFIGS[chance.choice(sorted(CONFIGS))])
        config |= {key: chance.choice(values) for key in chance.sample(sorted(config), 3)}
        served = Served(
            ModelFacts(
                "org/model", config, files=CheckpointFiles(weight_bytes=chance.choice([1, 10**11]))
            )
        )
        found = estimate(recipe, served, TREE)
        problems = memory_problems(recipe, found, {"t": served}, TREE)
        assert found.line() and sum(each.subject == "memory" for each in problems) <= 1
        assert not found.weights or 0 <= found.weights.least <= found.weights.likely


@pytest.mark.parametrize("size", ["32", "32 apples", "0GiB"])
def test_a_size_of_memory_needs_its_unit(project, size):
    project.recipe(run={"memory": size})
    with pytest.raises(BadInput, match=r"t\.yaml:\d+.*run\.memory"):
        project.plan()


def shards(count, size, stem="model"):
    return {f"{stem}-{n + 1:05}-of-{count:05}.safetensors": size for n in range(count)}


@pytest.mark.parametrize(
    ("files", "size"),
    [
        (shards(2, 5) | {"consolidated.safetensors": 10, "pytorch_model.bin": 10}, 10),
        (shards(2, 5) | shards(3, 7) | {"original/model.safetensors": 99}, 10),
        (shards(2, 5) | {"mtp.safetensors": 1, "training_args.bin": 3}, 11),
        (shards(2, 5, "pytorch_model") | {"optimizer.pt": 50}, 10),
        ({"model-00001-of-00002.safetensors": 5}, None),
        ({"config.json": 5}, None),
    ],
)
def test_one_whole_copy_of_the_weights_counts(files, size):
    assert listed_files({}, files, {}, is_whole=False).weight_bytes == size


def test_an_index_says_which_files_of_a_folder_count(tmp_path):
    write_files(tmp_path, hubs.MODEL | {"unused.safetensors": "x", "hf_quant_config.json": "{}"})
    files = config_file.read(tmp_path).files
    assert (files.weight_bytes, files.has_quantisation_file) == (200, True)
    (tmp_path / hubs.TWO).unlink()
    assert config_file.read(tmp_path).files.weight_bytes is None


@pytest.fixture
def hub(monkeypatch, tmp_path):
    yield from hubs.started(monkeypatch, tmp_path)


def test_sizes_come_from_the_hubs_listing_and_then_from_the_lock(project, hub, small_base):
    hub.add("org/model", hubs.MODEL | {"config.json": json.dumps(CONFIGS["llama"])})
    hub.sizes = dict.fromkeys([hubs.ONE, hubs.TWO], LLAMA_70B // 2)
    project.recipe(base=small_base, run=SPARK | {"memory": "100GiB"})
    (result,) = open_project(project.root).check().as_json()["results"]
    expected = {"weights": LLAMA_70B, "kv_per_token": 327680, "kv_tokens": 0}
    assert not result["ok"] and result["memory"] == expected | {"budget": 100 * GIB}
    assert hub.fetched == ["org/model/config.json"]
    open_project(project.root).lock()
    offline = {"HF_HUB_OFFLINE": "1", "VLLM_IMAGES_CACHE": str(project.root / "empty")}
    assert project.json("show", "t", env=offline)["memory"] == expected | {"budget": 90 * GIB}
    assert "memory per GPU: weights 131.4 GiB, budget 90.0" in project.cli("show", "t").stdout
    lock = project.root / "vllm-images.lock"
    sized = lock.read_text()
    lock.write_text(earlier := re.sub(r"  files:\n(    .*\n)+", "", sized))
    assert "weight_bytes" not in earlier  # as an earlier release wrote it
    open_project(project.root).lock()
    assert lock.read_text() == sized


def test_the_hubs_list_is_whole_whatever_the_shards_names_say(project, hub, small_base):
    names = [f"model-{n:05}-of-00130.safetensors" for n in range(3)]
    hub.add("org/model", dict.fromkeys(names, "12345") | {"config.json": "{}"})
    assert served_by(project, small_base).files.weight_bytes == 15


def test_the_hubs_index_leaves_out_shards_that_nothing_loads(project, hub, small_base):
    hub.add("org/model", hubs.MODEL | dict.fromkeys(shards(2, 0, "earlier"), "x" * 900))
    assert served_by(project, small_base).files.weight_bytes == 200


def served_by(project, base):
    project.recipe(base=base)
    return open_workspace(project.root).served([project.plan().recipe])["t"].model


def test_locking_changes_no_figure_and_an_earlier_lock_gains_what_it_left_out(
    project, hub, small_base
):
    skipped = [f"model.layers.{n // 9}.self_attn.{'x' * 60}{n}" for n in range(70_000)]
    quantised = {"quantization_config": {"quant_method": "fp8", "ignored_layers": skipped}}
    config = CONFIGS["glm"] | quantised
    hub.add("org/model", hubs.MODEL | {"config.json": json.dumps(config)})
    hub.sizes = dict.fromkeys([hubs.ONE, hubs.TWO], 55 * 10**9)
    project.recipe(base=small_base, serve={"model": "org/model", "args": {TP: 8}}, run=SPARK)
    before = open_project(project.root).show("t").memory
    open_project(project.root).lock()
    assert served_by(project, small_base).config == config
    project.recipe(base=small_base, serve={"model": "org/model", "args": {TP: 8}}, run=SPARK)
    assert open_project(project.root).show("t").memory == before
    whole = (lock := project.root / "vllm-images.lock").read_text()
    assert '      "num_hidden_layers": 46,\n' in whole
    cut = re.sub(r'(?s)"ignored_layers": \[.*?\],', "", whole)
    lock.write_text(f"{cut}  left_out: [quantization_config.ignored_layers]\n")
    open_project(project.root).lock()
    assert lock.read_text() == whole


@pytest.mark.parametrize("failures", [2, 99])
def test_lock_waits_for_a_busy_hub_and_names_what_it_lacks(
    project, hub, small_base, monkeypatch, failures
):
    monkeypatch.setenv("VLLM_IMAGES_RETRY_SECONDS", "2")
    monkeypatch.setattr("vllm_images.models.hub.ALLOWED_S", 0)
    left, listed = iter(range(failures)), hub._list
    hub._list = lambda request, *more: (
        listed(request, *more) if next(left, None) is None else request.reply(429)
    )
    project.recipe(base=small_base)
    open_project(project.root, reporter=(heard := hubs.Listener())).lock()
    is_sized = "weight_bytes: 200" in (project.root / "vllm-images.lock").read_text()
    assert is_sized == (failures == 2) and "HTTP 429 for org/model; retrying" in str(heard.said)
    assert ("The lock has no size for that model" in str(heard.said)) != is_sized


def test_the_quantisation_in_another_file_joins_the_config(project, hub, small_base, tmp_path):
    apart = {"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}}
    files = {"config.json": json.dumps(CONFIGS["qwen"]), "hf_quant_config.json": json.dumps(apart)}
    hub.add("org/model", hubs.MODEL | files)
    joined = CONFIGS["qwen"] | {"quantization_config": apart}
    assert config_file.read(write_files(tmp_path / "model", files)).config == joined
    broken = write_files(tmp_path / "broken", files | {"hf_quant_config.json": "{,}"})
    assert "hf_quant_config.json:1: broken JSON" in config_file.read(broken).cause
    assert served_by(project, small_base).config == joined
    assert open_project(project.root).show("t").memory.kv_per_token == 64 * 2048
    open_project(project.root).lock()
    whole = (lock := project.root / "vllm-images.lock").read_text()
    lock.write_text(earlier := re.sub(r' *"quantization_config": .*\n', "", whole))
    open_project(project.root).lock()
    assert lock.read_text() == whole != earlier


def test_tensor_types_come_from_the_headers_or_the_hubs_count(project, hub, small_base, tmp_path):
    write_files(folder := tmp_path / "model", hubs.MODEL)
    (folder / hubs.ONE).write_bytes(_shard(64, "F32"))
    assert config_file.read(folder).files.f32_bytes is None
    (folder / hubs.TWO).write_bytes(_shard(32))
    assert config_file.read(folder).files.f32_bytes == 64

    hub.add("org/model", hubs.MODEL | {"config.json": json.dumps(CONFIGS["qwen"])})
    hub.sizes = dict.fromkeys([hubs.ONE, hubs.TWO], QWEN_32B * 3 // 4)
    hub.parameters["org/model"] = {"F32": QWEN_32B // 4, "BF16": QWEN_32B // 4}
    project.recipe(base=small_base, run=SPARK)
    assert open_project(project.root).show("t").memory.weights == pytest.approx(QWEN_32B, rel=0.01)
    hub.parameters["org/model"] = {"F32": QWEN_32B}  # of some other files
    open_project(project.root).lock()
    assert served_by(project, small_base).files.f32_bytes is None


def test_a_malformed_index_is_damage(tmp_path):
    write_files(tmp_path, hubs.MODEL | dict.fromkeys(hubs.INDEX, '{"weight_map": {"a'))
    assert "names no tensors" in config_file.read(tmp_path).damage


@pytest.mark.parametrize(
    ("more", "files", "has_mtp"),
    [
        ([], {}, False),
        (["model.layers.62.eh_proj.weight"], {}, True),
        (["mtp.layers.0.fc.weight"], {}, True),
        ([], {"extra.safetensors": "x"}, None),
    ],
)
def test_mtp_layers_count_only_if_the_index_may_have_them(
    project, hub, small_base, more, files, has_mtp
):
    names = [*(f"model.layers.{n}.mlp.weight" for n in range(62)), *more]
    index = json.dumps({"weight_map": dict.fromkeys(names, hubs.ONE) | {"norm": hubs.TWO}})
    config = {"config.json": json.dumps(CONFIGS["m2"] | {"num_mtp_modules": 3})}
    hub.add("org/model", hubs.MODEL | dict.fromkeys(hubs.INDEX, index) | config | files)
    hub.sizes = dict.fromkeys([hubs.ONE, hubs.TWO], 115 * 10**9)
    assert served_by(project, small_base).files.has_mtp_layers is has_mtp
    weights = open_project(project.root).show("t").memory.weights
    assert (weights > 229 * 10**9) == (has_mtp is False)
    open_project(project.root).lock()
    assert served_by(project, small_base).files.has_mtp_layers is has_mtp


HYBRID = CONFIGS["qwen"] | {"full_attention_interval": 4, "mamba_ssm_dtype": "float32"}
HYBRID |= {"linear_num_value_heads": 48, "linear_key_head_dim": 128, "linear_value_head_dim": 128}


def test_more_sequences_than_blocks_of_recurrent_state_is_a_warning(project):
    rule = {"vllm/config/compilation.py": b'f"max_num_seqs exceeds available Mamba cache "'}

    def problems(tree=Overlay(TREE, rule), **args):  # noqa: B008
        return judged(project, HYBRID, int(28.5 * GIB), args, {"chip": "h100"}, tree)[1]

    (problem,) = problems()
    count = int(re.search(r"`max-num-seqs: (\d+)`", problem)[1])
    assert problem.startswith("warning --max-num-seqs") and 700 < count <= 856  # as reported
    assert problems(**{"max-num-seqs": count}) == problems(**{"enforce-eager": True}) == []
    assert problems(TREE) == []


def _shard(size, kind="BF16"):
    tensor = {"dtype": kind, "data_offsets": [0, size]}
    header = json.dumps({"__metadata__": {}, "a": tensor}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(size)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer in place of"),
        (_shard(64)[:-1], "only the first"),
        (_shard(64)[:20], "only the first 20 bytes of"),
        (_shard(64), None),
    ],
)
def test_a_file_that_does_not_hold_its_weights_is_an_error(project, small_base, content, said):
    write_files(folder := project.root / "model", {"config.json": json.dumps(CONFIGS["small"])})
    (folder / "model.safetensors").write_bytes(content)
    for args in ({"load-format": "dummy"}, {}):
        serve, run = {"model": str(folder), "args": args}, {"mounts": [f"{folder}:{folder}"]}
        project.recipe(base=small_base, serve=serve, run=run)
        (result,) = open_project(project.root).check().results
        found = [each.message for each in result.problems if each.code == "model-files"]
        assert len(found) == bool(said and not args)
    done = project.cli("download", "t", code=1 if said else 0)
    assert not said or (said in found[0] and said in done.stderr and not result.ok)


def test_a_servers_log_says_what_it_got():
    log = "Model loading took 15.27 GiB memory\nModel loading took 15.5 GiB memory\n"
    log += "GPU KV cache size: 20,224 tokens, Maximum concurrency for 8,192 tokens per request"
    assert logged(log).line("") == "weights 15.5 GiB, room for 20,224 tokens (2.5 x 8,192)"
    assert logged("nothing") is None
