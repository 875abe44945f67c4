"""Prompts are read as people save them, and figures cover the measured requests only."""

import json

import pytest

from tests.support.project import NO_ENGINE, cli
from tests.support.servers import serving
from vllm_images import BadInput, Reporter
from vllm_images.containers.probe import Finding, without_driver
from vllm_images.measuring.answers import degeneracy
from vllm_images.measuring.client import Client
from vllm_images.measuring.prompts import plain, read_prompts
from vllm_images.measuring.workload import Workload
from vllm_images.running.serving import exercise, secrets_by_name
from vllm_images.verifier.relay import relay

TEXTS = ["[INST] Café?", "{name}, a\u2028b"]
CHATS = [plain("", text).body for text in TEXTS]
LINES = "\n".join(json.dumps(each, ensure_ascii=False) for each in CHATS)
ANSWER = {"role": "assistant", "content": "Yes."}


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(TEXTS).encode(),
        ("\r\n \r\n".join(TEXTS) + "\r\n").encode("utf-16"),
        LINES.encode("utf-8-sig"),
        json.dumps(CHATS, indent=2).encode(),
        "".join(json.dumps({"id": 1, "prompt": each}, indent=1) for each in TEXTS).encode(),
        json.dumps([{"messages": [*each["messages"], ANSWER], "n": 9} for each in CHATS]).encode(),
    ],
)
def test_every_form_of_a_file_gives_the_same_prompts(tmp_path, content):
    (path := tmp_path / "prompts.txt").write_bytes(content)
    assert [each.body for each in read_prompts(path)] == CHATS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "p has no prompts"),
        (LINES + '\n{"messages": [', "p:3: what starts here is not JSON"),
        ("{“messages”: []}", "p:1: what starts here is not JSON"),
        ("My prompts\n" + LINES, "p:2: this line is JSON"),
        (LINES + '\n\n{"text": "a"}', "p:4: expected a list"),
        ('[\n{"messages": [{"role": "user"}]}\n]', "p:2: message 1 needs"),
        (LINES.replace("user", "User"), "p:1: message 1 has the role 'User'"),
        (json.dumps({"messages": [ANSWER]}), "p:1: there is no message to answer"),
    ],
)
def test_a_bad_file_is_refused_by_its_line(tmp_path, text, message):
    (path := tmp_path / "p").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_prompts(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cpu", "--serve", "--profile=-", "--profile=draft-9"], "no profile 'draft-9'"),
        (["cpu", "--serve", "--concurrency=7"], "needs as many prompts"),
        (["cpu", "--max-tokens=7"], "add --serve"),
        (["spark", "--serve", "--profile=-", "--profile=-"], "once for each --profile"),
    ],
)
def test_bad_options_are_refused_before_an_engine_is_needed(arguments, message):
    assert message in cli("verify", *arguments, code=2, env=NO_ENGINE).stderr


def tried(
    texts=("a", "b"), refuse=None, each_counts=1, key=None, config=None, says="x", expect=(), **more
):
    """Exercise a server of two engines, which accept far more of the unmeasured prompts."""
    counts = dict.fromkeys(["requests", "drafts", "draft_tokens", "accepted_tokens", 0, 1], 0)

    def metrics():
        for engine in (0, 1):
            for name, count in counts.items():
                labels = f'engine="{engine}",model_name="a}} b"'
                if isinstance(name, int):
                    name, labels = "accepted_tokens_per_pos", f'{labels},position="{name}"'
                name = "request_success" if name == "requests" else f"spec_decode_num_{name}"
                yield f"vllm:{name}_total{{{labels}}} {(count + engine) // 2:e}"
                yield f"vllm:{name}_created{{{labels}}} 1.7e+09"

    def answer(request):
        body = request.body().decode()
        if key and request.headers["Authorization"] != f"Bearer {key}":
            return request.reply(401)
        if request.path == "/metrics":
            return request.reply(200, "\n".join(metrics()).encode())
        if refuse and refuse[0] in body:
            return request.reply(*refuse[1:])
        added = (4, 8, 4, 3, 1) if any(f'"{each}"' in body for each in texts) else (9, 18, 18, 9, 9)
        for name, count in zip(counts, (each_counts, *added), strict=True):
            counts[name] += count if body else 0
        choice = {"text": "x", "message": {"content": says}}
        got = {"data": [{"id": "m"}], "choices": [choice], "usage": {"completion_tokens": 8}}
        return request.reply(200, json.dumps(got).encode())

    with serving(answer) as server:
        where = {"port": server.server_port, "speculates": True}
        client = Client(lambda job: relay(where, job), config)
        workload = Workload([plain(f"p:{each}", each)._replace(expect=expect) for each in texts])
        return exercise(client, workload, Reporter(), **more)


def test_figures_leave_out_the_warm_up_and_sum_the_engines():
    checks, not_tried, figures = tried()
    assert [each.ok for each in checks] == [True, True, True] and not not_tried
    assert (figures.tokens, figures.drafts, figures.drafted, figures.accepted) == (16, 8, 16, 8)
    assert (figures.mean_accepted_length, figures.acceptance_by_position) == (2, [0.75, 0.25])
    assert figures.tokens_per_second == 16 / figures.seconds


def test_a_refused_prompt_is_named_and_left_out():
    _, (lack,), figures = tried(refuse=('"b"', 400, b"too long"))
    assert "for p:b" in lack.reason and "too long" in lack.reason
    assert (figures.refused, figures.tokens, figures.mean_accepted_length) == (["p:b"], 8, 2)


@pytest.mark.parametrize(
    ("fault", "name", "reason"),
    [
        ({"each_counts": 2}, "acceptance", "another client"),
        ({"is_synthetic": True}, "acceptance", "fakes the acceptance rate"),
        ({"refuse": ("messages", 400, b"provide a chat template")}, "figures", "no chat template"),
    ],
)
def test_what_cannot_be_had_is_said_and_fails_nothing(fault, name, reason):
    checks, (lack, *_), figures = tried(**fault)
    assert all(each.ok for each in checks) and lack.name == name and reason in lack.reason
    assert figures is None if name == "figures" else figures.mean_accepted_length is None


@pytest.mark.parametrize("at", ["messages", '"b"'])
def test_a_server_that_errs_at_any_chat_fails(at):
    assert tried(refuse=(at, 500, b"KeyError")).checks[-1][:2] == ("chat", False)


@pytest.mark.parametrize(
    "text",
    ["!!!!!!!!", "", "The sea" + "!" * 99, "of the " * 30, "0" * 64, "a\ufffd" * 3 + "b\ufffd"],
)
def test_a_degenerate_answer_fails(text):
    assert tried(says=text).checks[-1][:2] == ("answers", False)
    assert tried(says=text, is_dummy=True).not_tried[-1].name == "answers"


@pytest.mark.parametrize(
    "text",
    [
        "42",
        "The tide is high. " * 9,
        "| a |\n|" + "-" * 80,
        "潮汐は月の引力です。",
        "def f():\n" + " " * 40,
    ],
)
def test_a_dull_answer_passes(text):
    assert tried(says=text).checks[-1][:2] == ("answers", True)


def test_soup_is_no_answer_to_an_english_prompt():
    assert degeneracy("the 潮 реки λόγος 바다 مد") == "jumbles scripts"


def test_an_answer_must_hold_what_its_prompt_expects(tmp_path):
    (path := tmp_path / "p").write_text('{"prompt": "6 x 7?", "expect": 42}')
    expect = read_prompts(path)[0].expect
    assert tried(says="It is 42.", expect=expect).checks[-1].ok
    assert 'p:a lacks "42"' in tried(says="It is 41.", expect=expect).checks[-1].detail
    for refused in ('"b"', "messages"):
        assert not tried(says="42", expect=expect, refuse=(refused, 400, b"no")).checks[-1].ok
    path.write_text('{"prompt": "a", "expect": {}}')
    with pytest.raises(BadInput, match='p:1: "expect" takes text'):
        read_prompts(path)


@pytest.mark.parametrize("text", ["api_key: right\n", '{"api-key": ["right", "other"]}'])
def test_a_config_files_key_beats_the_variable(tmp_path, monkeypatch, text):
    monkeypatch.setenv("VLLM_API_KEY", "wrong")
    (config := tmp_path / "c.yaml").write_text(text)
    assert tried(key="right", config=str(config)).figures


@pytest.mark.parametrize("flag", [["--api-key", "k", "k2"], ["--api_key=k"], ["--api-k", "k"]])
def test_secrets_move_from_the_command_to_variables(flag):
    arguments = ["--hf-token", "h", "a/model", *flag, "--seed", "1"]
    given = {"arguments": arguments, "env": ["A=1", "B", "VLLM_API_KEY=loses", "MY_SECRET=s"]}
    options, secrets = secrets_by_name(given)
    assert secrets == {"VLLM_API_KEY": "k", "MY_SECRET": "s", "HF_TOKEN": "h"}
    assert options == {"arguments": ["a/model", "--seed", "1"], "env": ["A=1", "B", *secrets]}


def test_only_a_library_of_the_hosts_driver_is_excused():
    driver, own = (
        Finding("command", False, f"ImportError: {name}: cannot open shared object file")
        for name in ("libcuda.so.1", "libcudart.so.12")
    )
    checks, not_tried = without_driver([driver, own])
    assert checks == [own] and "libcuda.so.1" in not_tried[0].reason
