import pytest

from vllm_images.authoring.from_command import command_values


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
