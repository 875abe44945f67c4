"""`search` and `init --model`, on a made-up copy of vLLM's recipes site."""

import json
import time

import pytest
import yaml

from tests.support.project import AWKWARD, NOWHERE, after, cli, write_files
from tests.support.servers import serving
from tests.support.site import command, speculating, write_site
from vllm_images import open_project
from vllm_images.importing import site as client

MODEL, BIG = "acme/Gecko-30B", "acme/Whale-900B"
TP2 = ["--tensor-parallel-size", "2"]
WORDS = [
    "--tensor-parallel-size 2",
    "--block-size=64",
    "-cc.pass_config.fuse=true",
    "--no-enable-prefix-caching",
]
WORDS += ["--served-model-name", "1.10", "--chat-template", AWKWARD]
MTP = {"method": "mtp", "num_speculative_tokens": 2}
HEAD = {"method": "eagle3", "model": "acme/head", "num_speculative_tokens": 3}
MODES = {
    "mtp": {"args": ["--speculative-config.method", "mtp", "--spec-tokens", 2]},
    "eagle3_gqa": {
        "args": speculating(**HEAD, attention_backend="FLASH_ATTN"),
        "hardware_overrides": {"amd": {"args": [*speculating(**HEAD), "--max-num-seqs", "8"]}},
    },
    "for_b300": {"args": speculating(**MTP), "hardware": {"default": "unsupported", "b300": "ok"}},
    "for_fp8": {"args": speculating(**MTP), "variants": ["fp8"]},
    "for_hopper": {"args": speculating(**MTP), "hardware": {"amd": "unsupported"}},
}
TWO_NODES = [*TP2, "--nnodes", "2", "--node-rank", "0", "--master-addr", "$HEAD_IP"]
OTHERS = {
    "single_node_dep": command(MODEL, "--data-parallel-size", "8", "--enable-expert-parallel"),
    "single_node_tep": command(MODEL, image="acme/other:1"),
    "multi_node_tp": command(MODEL, *TWO_NODES),
}
MODELS = {
    MODEL: {
        "meta": {"hardware": {"mi300x": "verified", "b200": "unsupported"}},
        "features": {"spec_decoding": {"default_mode": "eagle3_gqa", "modes": MODES}},
        "commands": {
            "mi300x": command(MODEL, *WORDS, env={"A": 1, "B": "off"}, others=OTHERS),
            "mi355x": command(MODEL, image="vllm/vllm-openai-rocm:v0.27.1"),
        },
    },
    BIG: {
        "variants": {"default": {"precision": "fp8", "vram_minimum_gb": 200}},
        "commands": {
            "dgx_spark_gb10": command(
                BIG,
                *TWO_NODES,
                env={"NCCL_SOCKET_IFNAME": "$IFACE_NAME"},
                image="someone/spark:latest",
                others={"single_node_tp": command(BIG, image="someone/spark:latest")},
            )
        },
    },
    "acme/Painter": {"omni": {"tasks": ["t2i"]}, "recommended_command": None},
}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16"}
LLAMA |= {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
LLAMA |= {"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256}
LLAMA |= {"max_position_embeddings": 131072}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_IMAGES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("VLLM_IMAGES_RECIPES", str(tmp_path / "site"))
    return write_site(tmp_path / "site", MODELS)


@pytest.fixture
def init(site, tmp_path):
    def init(model, chip, *more, code=0, **options):
        root = tmp_path / "new"
        done = cli(
            "init", root, "--name=t", "--model", model, "--chip", chip, *more, code=code, **options
        )
        if code:
            assert not root.exists()
            return done.stderr
        init.said, init.text = done.stderr, (root / "recipes/t.yaml").read_text()
        return open_project(root).plan("t")

    return init


def flags(plan, profile=None):
    return plan.with_profile(profile).recipe.server.flags


def test_search_tells_precision_size_verification_and_drafts(site):
    found = json.loads(cli("search", "--json").stdout)["models"]
    assert [list(each.values()) for each in found] == [
        [MODEL, "mi300x", "bf16", 2, 1, True, True, ["mtp", "eagle3-gqa"]],
        [MODEL, "mi355x", "bf16", 1, 1, False, True, ["mtp", "eagle3-gqa"]],
        [BIG, "gb10", "fp8", 2, 2, False, False, []],
    ]
    (_, row) = cli("search", "30b", "GECKO", "--chip", "MI300X").stdout.splitlines()
    assert row.split()[:5] == [MODEL, "mi300x", "bf16", "2", "yes"]
    assert "plain recipe" in cli("search", "gecko", "--chip", "ascend-a2").stderr
    assert "writes no recipe either" in cli("search", "gecko", "--chip", "b200").stderr
    assert f"did you mean {MODEL}" in cli("search", "geko-30b", code=2).stderr
    assert "did you mean mi300x" in cli("search", "--chip", "mi300", code=2).stderr


def test_the_recipe_has_the_sites_command_and_its_other_ways(init):
    plan = init(MODEL.lower(), "mi300x")
    usual = {
        "tensor-parallel-size": 2,
        "block-size": 64,
        "compilation-config": {"pass_config": {"fuse": True}},
        "enable-prefix-caching": False,
        "served-model-name": "1.10",
        "chat-template": AWKWARD,
    }
    assert (plan.command[2], flags(plan), plan.env) == (MODEL, usual, {"A": "1", "B": "off"})
    assert list(plan.recipe.profiles) == ["dep", "eagle3-gqa", "mtp"]
    assert flags(plan, "mtp") == usual | {"speculative-config": MTP}
    assert flags(plan, "eagle3-gqa") == usual | {"speculative-config": HEAD, "max-num-seqs": 8}
    dep = plan.with_profile("dep")
    assert flags(dep) == {"data-parallel-size": 8, "enable-expert-parallel": True} and not dep.env
    runs = [each.recipe.values.run for each in (plan, dep)]
    assert [(e.chip, e.accelerators, e.devices[0]) for e in runs] == [
        ("mi300x", count, "/dev/kfd") for count in (2, 8)
    ]
    assert "single_node_tep, but no profile was made for it: it needs the image" in init.said
    assert plan.follows == "latest" and "`vllm-images lock`" in init.said
    evidence = plan.recipe.values.evidence
    assert MODEL in evidence.source and "lists this model as verified on mi300x" in evidence.note
    assert not evidence.ran_on_hardware and len(init.text.splitlines()) < 70


def test_draft_bakes_the_default_mode_and_every_profile_stays_right(init):
    plan = init(MODEL, "mi300x", "--draft")
    assert "eagle3-gqa" not in plan.recipe.profiles and flags(plan)["speculative-config"] == HEAD
    assert flags(plan, "mtp")["speculative-config"] == MTP
    assert not {"speculative-config", "max-num-seqs"} & flags(plan, "no-draft").keys()
    assert "max-num-seqs" not in flags(plan, "mtp")
    assert flags(plan, "dep")["speculative-config"] == HEAD


def test_one_gpu_gets_no_profile_for_another_split(init, site):
    others = {"single_node_dep": command(MODEL, "--enable-expert-parallel")}
    write_site(site, {MODEL: {"commands": {"dgx_spark_gb10": command(MODEL, others=others)}}})
    assert not init(MODEL, "gb10").recipe.profiles


def test_a_pinned_base_is_not_followed_and_an_unverified_chip_is_said_to_be(init):
    plan = init(MODEL, "mi355x")
    assert not plan.follows and "not verified this model on mi355x, only on mi300x" in " ".join(
        init.text.split()
    )


def test_what_each_node_sets_is_not_baked(init, tmp_path):
    plan = init(BIG, "gb10", "--base", f"{NOWHERE}/base:1")
    assert flags(plan) == {"tensor-parallel-size": 2, "nnodes": 2} and "$" not in str(plan.env)
    assert not plan.recipe.profiles and "needs 200 GB, which is more than one node has" in init.said
    command = (
        open_project(tmp_path / "new").deployment("t", "docker", rank=1, master="head").split()
    )
    assert after(command, "--master-addr") == "head" and "--headless" in command
    assert {"NCCL_SOCKET_IFNAME", "/dev/infiniband", "host"} <= set(command)


def test_only_plain_packages_are_installed_and_nothing_is_run(init, site, tmp_path):
    marker = tmp_path / "ran"
    others = [
        f"uv pip install a && touch {marker}",
        f"pip install $(touch {marker})",
        "uv pip install git+https://example.invalid/a.git",
        "uv pip install a --index-url https://example.invalid",
        'uv pip install "vllm[audio]"',
        "uv pip install -U newest",
        "export A=1",
    ]
    extras = [{"command": each} for each in ['uv pip install -U "parser>=1.2" "b==2"', *others]]
    extras += [{"command": "pip install maybe", "optional": True}]
    extras += [{"command": "pip install theirs", "brand": "NVIDIA"}]
    write_site(site, {MODEL: MODELS[MODEL] | {"model": {"install": {"extras": extras}}}})
    assert init(MODEL, "mi355x").install.values.packages == ["parser>=1.2", "b==2"]
    assert [each for each in (*others, "maybe") if each not in init.said] == []
    assert "theirs" not in init.said and not marker.exists()
    assert "so run `vllm-images lock`" in init.said
    tree = write_files(tmp_path / "source", {"vllm/__init__.py": ""})
    assert "entry in the lock" not in cli("-C", tmp_path / "new", "check", "--against", tree).stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["acme/Gecko-30C", "mi300x"], f"did you mean {MODEL}?"),
        (["gecko-30b", "mi300x"], f"did you mean {MODEL}"),
        ([MODEL, "b200"], "as unsupported on that chip"),
        ([MODEL, "mi300"], "did you mean mi300x"),
        ([BIG, "gb10", "--draft"], "has no draft"),
        ([MODEL, "ascend-a2", "--draft"], "no draft model to add"),
        (["acme/Painter", "mi300x"], "only vLLM-Omni"),
        ([MODEL, "mi300x", "--from-command", "vllm serve a/b"], "must be given together"),
    ],
)
def test_what_cannot_be_had_is_refused_with_its_cause(init, words, said):
    assert said in init(*words, code=2)


@pytest.mark.parametrize(
    ("page", "said"),
    [
        ({"meta": []}, "(meta: "),
        (
            {"recommended_command": {"by_hardware": {"mi300x": "/../../etc/passwd"}}},
            "not a path inside it",
        ),
        (
            {"recommended_command": {"by_hardware": {"mi300x": "//elsewhere/a.json"}}},
            "not a path inside it",
        ),
        ({"commands": {"mi300x": command(MODEL, argv="vllm serve")}}, "(argv: "),
        ({"commands": {"mi300x": command(MODEL, argv=["sh", "-c", "id"])}}, "not `vllm serve`"),
        ({"commands": {"mi300x": command(MODEL, "--host", "$HOST")}}, "sets --host to $HOST"),
        ({"commands": {"mi300x": command(MODEL, env={"A": "1\nRUN id"})}}, "control character"),
        ({"commands": {"mi300x": command(MODEL, env={"A": "/x:$A"})}}, "sets the variable A to"),
        ({"commands": {"mi300x": command(MODEL, image="oci:/etc")}}, "not an image"),
    ],
)
def test_a_changed_shape_is_a_clear_error(init, site, page, said):
    write_site(site, MODELS | {MODEL: page})
    assert said in init(MODEL, "mi300x", code=2)
    assert BIG in cli("search").stdout


def test_the_site_is_cached_and_an_old_copy_stands_in_for_it(site, init, monkeypatch):
    def answer(request):
        page = b"<html>" if is_down else (site / request.path[1:]).read_bytes()
        request.reply(200, page)

    is_down = False
    with serving(answer) as server:
        search = ["search", "gecko", "--recipes", f"http://{server.address}/"]
        first, asked = cli(*search).stdout, len(server.seen)
        assert cli(*search).stdout == first and len(server.seen) == asked == 4
        is_down, later = True, time.time() + client.KEPT_S + 1
        monkeypatch.setattr(time, "time", lambda: later)
        stale = cli(*search)
        assert stale.stdout == first and stale.stderr.count("the copy that was cached") == 1
        assert "with no JSON" in cli("search", "whale", *search[2:], code=3).stderr
    assert "cannot reach" in init(MODEL, "mi300x", "--recipes", f"http://me:pw@{NOWHERE}", code=3)
    assert "pw" not in cli("search", "--recipes", f"http://me:pw@{NOWHERE}", code=3).stderr


@pytest.mark.parametrize("fault", ["cut", "drips"])
def test_an_answer_that_is_not_whole_fails_at_once_and_is_not_cached(site, monkeypatch, fault):
    def answer(request):
        page = (site / request.path[1:]).read_bytes()
        if fault != "drips":
            request.reply(200, page[:-5] if fault else page)
            return
        request.reply(200, page, cut_at=0)
        for byte in page[:100]:
            request.wfile.write(bytes([byte]))
            time.sleep(0.02)

    with serving(answer) as server:
        search = ["search", "gecko", "--recipes", f"http://{server.address}/"]
        with monkeypatch.context() as hurried:
            hurried.setattr(client, "DEADLINE_S", 0.5 if fault == "drips" else 30)
            said = cli(*search, code=3).stderr
        assert ("did not answer fully" if fault == "drips" else "only a part") in said
        fault = None
        assert MODEL in cli(*search).stdout


def test_an_option_that_takes_one_value_is_refused_twice(tmp_path):
    twice = ["--model", MODEL, "--chip", "mi300x", "--chip=gb10"]
    assert "--chip takes one value" in cli("init", tmp_path / "p", *twice, code=2).stderr


@pytest.mark.parametrize(
    ("chip", "gigabytes", "expected"),
    [
        ("mi300x", 100, {"tensor-parallel-size": 1}),
        ("mi300x", 141, {"tensor-parallel-size": 2}),
        ("ascend-a2", 141, {"tensor-parallel-size": 4}),
        ("ascend-a3", 600, {"tensor-parallel-size": 16}),
        ("gb10", 80, {"tensor-parallel-size": 1, "max-model-len": 61440}),
        ("gb10", 120, {"tensor-parallel-size": 2, "nnodes": 2}),
        ("ascend-a2", 600, None),
    ],
)
def test_a_model_that_the_site_lacks_gets_the_smallest_size_that_fits(
    init, chip, gigabytes, expected
):
    def hub(request):
        listing = [{"type": "file", "path": "a.safetensors", "size": gigabytes * 10**9, "oid": "0"}]
        request.reply(200, json.dumps(listing if "/api/" in request.path else LLAMA).encode())

    with serving(hub) as server:
        env = {"HF_ENDPOINT": f"http://{server.address}", "HF_HUB_OFFLINE": "0"}
        found = init("acme/Gecko-31B", chip, env=env, code=int(expected is None))
    if expected is None:
        assert "does not fit on 8x ascend-a2" in found
    else:
        assert {k: v for k, v in flags(found).items() if "memory" not in k} == expected
        assert "nobody has run it" in init.said and found.recipe.values.run.chip == chip


@pytest.mark.parametrize(
    ("keys", "gigabytes", "size", "said"),
    [
        ({}, 400, 4, "size 4, the largest available, and the model may still not fit"),
        (
            {"num_kv_shared_layers": 2},
            60,
            1,
            "tensor-parallel-size 1, the smallest at which the model may fit",
        ),
    ],
)
def test_a_size_that_is_in_doubt_is_said_to_be(init, keys, gigabytes, size, said):
    def hub(request):
        listing = [{"type": "file", "path": "a.safetensors", "size": gigabytes * 10**9, "oid": "0"}]
        request.reply(
            200, json.dumps(listing if "/api/" in request.path else LLAMA | keys).encode()
        )

    with serving(hub) as server:
        env = {"HF_ENDPOINT": f"http://{server.address}", "HF_HUB_OFFLINE": "0"}
        found = init("acme/Gecko-31B", "gb10", env=env)
    assert flags(found)["tensor-parallel-size"] == size and said in init.said


EXPERTS = {"num_experts": 8, "moe_intermediate_size": 1408}
BLOCKS = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"index_topk": 2048, "index_head_dim": 128}, "VLLM_ROCM_USE_AITER"),
        ({"max_position_embeddings": 10 << 20}, "max-model-len: 1048576"),
        (EXPERTS | BLOCKS, "enable-expert-parallel: true"),
        ({"quantization_config": {"producer": {}, "quant_algo": "NVFP4"}}, "whether vLLM starts"),
    ],
)
def test_a_plain_recipe_has_what_the_model_needs_to_start(init, keys, expected):
    def hub(request):
        listing = [{"type": "file", "path": "a.safetensors", "size": 200 * 10**9, "oid": "0"}]
        answer = listing if "/api/" in request.path else LLAMA | keys
        request.reply(200, json.dumps(answer).encode())

    with serving(hub) as server:
        env = {"HF_ENDPOINT": f"http://{server.address}", "HF_HUB_OFFLINE": "0"}
        init("acme/Gecko-31B", "mi300x", env=env)
    assert expected in init.text + init.said


def test_with_no_hub_the_sites_figure_gives_the_size(init):
    plan = init(BIG, "ascend-a3")
    assert flags(plan) == {"tensor-parallel-size": 4} and plan.base.endswith("-a3")
    assert "200 GB" in init.said and "source" not in yaml.safe_load(init.text)["evidence"]


def test_a_size_that_cannot_be_known_is_said_to_be(init):
    init("someone/else-entirely", "h100")
    assert "the model's size is not known" in init.said


@pytest.mark.parametrize(
    ("chip", "expected"), [("mi300x", "/app/vllm/examples/t.jinja"), ("h100", "examples/t.jinja")]
)
def test_an_example_template_gets_the_path_that_the_base_has(init, site, chip, expected):
    own = command(MODEL, "--chat-template", "examples/t.jinja")
    write_site(site, {MODEL: {"commands": {chip: own}}})
    assert flags(init(MODEL, chip))["chat-template"] == expected
