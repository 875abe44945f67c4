"""Runs inside a real vLLM: parses seeded command lines as typed, and through the launcher."""

import argparse
import contextlib
import io
import json
import logging
import random
import re
import sys
from pathlib import Path

import yaml

from vllm_images.plan.config_files import as_yaml
from vllm_images.runtime.serving.argv import ALIASES, SPECULATIVE_FLAGS, UsageError, serve_argv
from vllm_images.runtime.serving.arity import WITHOUT_NEGATION, arity
from vllm_images.runtime.serving.configfile import ConfigFile
from vllm_images.runtime.serving.overrides import Command
from vllm_images.verifier.probe import serve_parser

WANTED, RESULT = int(sys.argv[1]), Path(sys.argv[2])
TEXTS = [
    "x",
    "a_b",
    "a.b",
    "a=b",
    "a b",
    "-9abc",
    "-x",
    "- a",
    "é",
    "",
    "0123",
    "1e3",
    "None",
    "{}",
]
NUMBERS = ["1", "8", "-1", "0.5", "32k", "1.5m", "auto", "2048"]
KEY_VALUES = [*TEXTS, *NUMBERS, "80g", "2G", "true", "null", "[1]", '["a"]', '{"c": [1]}', "a,b"]
DOTTED = [
    "--additional-config.a",
    "--additional_config.a.b",
    "--additional-config.a-b+",
    "--hf-overrides.x_y",
    "--hf-overrides.x_y.c+",
    "--kv-transfer-config.kv_connector_extra_config.size",
    "-cc.custom_ops+",
    "--compilation-config.custom_ops+",
    "--speculative-config.num_speculative_tokens",
    "--override-generation-config.top_p",
]
RANDOM_ID = r"engine_id='[^']*'"
BAKED = {"max-num-seqs": 7, "enable-prefix-caching": False, "served-model-name": ["a", "b"]}
BAKED |= {"dtype": "half", "trust-remote-code": True, "chat-template": "-9.x"}

root = serve_parser()
logging.disable(logging.WARNING)
actions = root._subparsers._group_actions[0].choices["serve"]._option_string_actions
# The --spec-* flags are ours too, and the launcher folds them into --speculative-config.
own = ("help", "-h", "config", "model", *SPECULATIVE_FLAGS)
flags = sorted(flag for flag in actions if flag.removeprefix("--") not in own)
usual = [
    flag for flag in flags if any(flag.endswith(name.removeprefix("enable")) for name in BAKED)
]
usual += [flag for flag in flags if flag in ALIASES or actions[flag].nargs == "+"] + [
    "--middleware"
]
chance = random.Random(1)


def parsed(words):
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            found = vars(root.parse_args(words))
    except (SystemExit, Exception):
        return None
    model = found.pop("model")
    return {
        key: re.sub(RANDOM_ID, "", repr(value))
        for key, value in (found | {"model_tag": found["model_tag"] or model}).items()
    }


def one_flag():
    if chance.random() < 0.25:
        flag, values = chance.choice(DOTTED), [chance.choice(KEY_VALUES)]
    elif chance.random() < 0.03:
        return chance.choice([["-O2"], ["-O", "1"], ["-O=3"]])
    else:
        flag = chance.choice(chance.choice([flags, flags, usual]))
        action = actions[flag]
        pool = [str(each) for each in action.choices or ()] or chance.choice(
            [TEXTS, NUMBERS, NUMBERS]
        )
        count = {0: 0, "+": chance.randint(1, 3), "?": chance.randint(0, 1)}.get(action.nargs, 1)
        values = chance.choices(pool, k=count)
        if flag.startswith("--") and chance.random() < 0.2:
            flag = "--" + flag[2:].replace("-", "_")
    return (
        [f"{flag}={values[0]}"] if len(values) == 1 and chance.random() < 0.35 else [flag, *values]
    )


def command_line():
    parts = [one_flag() for _ in range(chance.randint(1, 4))]
    if chance.random() < 0.15:
        parts += [[parts[0][0].partition("=")[0], chance.choice(KEY_VALUES)]]  # the same flag again
    if chance.random() < 0.1:
        keys = {"seed": 3, "enforce-eager": chance.random() < 0.5, "hf-overrides.a": "80g"}
        keys |= {"additional-config": {"z": 1}, "ignore-patterns": ["a", "b"], "block_size": 16}
        file = RESULT.with_name("config.yaml")
        file.write_text(yaml.safe_dump(dict(chance.sample(list(keys.items()), 3))))
        parts.append(["--config", str(file)])
    model = chance.choice([["org/other"], ["gpt2"], ["--model", "org/other"], ["--model=gpt2"]])
    parts.insert(chance.choice([0, chance.randint(0, len(parts))]), model)
    return [word for part in parts for word in part]


def through_launcher(baked, words):
    try:
        return parsed(Command("org/baked", baked, words, ConfigFile).argv()[1:])
    except UsageError:
        return None


default, with_baked = parsed(["serve", "m"]), parsed(serve_argv("m", BAKED)[1:])
compared, differences = 0, []
while compared < WANTED:
    words = command_line()
    expected = parsed(["serve", *words])
    if expected is None or expected["model_tag"] not in ("'org/other'", "'gpt2'"):
        continue  # vLLM refuses it, or a list of values has swallowed the model
    compared += 1
    # Over baked flags, each setting is the user's where they gave it, and else the baked one.
    spelt = [word.partition("=")[0].replace("_", "-") for word in words]
    given = {actions[flag].dest for flag in spelt if flag in actions}
    baked = {
        key: value
        for key, value in with_baked.items()
        if value != default[key] and key not in given | {"model_tag"}
    }
    for flags_baked, wanted in (({}, expected), (BAKED, expected | baked)):
        if through_launcher(flags_baked, words) != wanted:
            differences.append([bool(flags_baked), words])

# A file for --config gives the same settings as the command that it is written from.
files = 0
while files < WANTED // 5:
    with contextlib.suppress(UsageError):
        baked = Command("", {}, command_line()).flags | (BAKED if files % 2 else {})
        baked.pop("config", None)
        if expected := parsed(serve_argv("org/m", baked)[1:]):
            files += 1
            (file := RESULT.with_name("serve.yaml")).write_text(as_yaml("org/m", baked))
            for model in ([], ["org/m"]):
                if parsed(["serve", *model, "--config", str(file)]) != expected:
                    differences.append(["file", baked])

long = {flag[2:]: action for flag, action in actions.items() if flag.startswith("--")}
arities = {name: {0: 0, None: 1, "?": 1}.get(action.nargs) for name, action in long.items()}
unpaired = [name for name, action in long.items() if isinstance(action, argparse._StoreTrueAction)]
wrong = [name for name, count in arities.items() if arity(name) != count]
wrong += [name for name in unpaired if name not in WITHOUT_NEGATION.split()]
RESULT.write_text(json.dumps({"compared": compared, "differences": differences, "wrong": wrong}))
