"""Runs inside a real vLLM: prints its real settings, and seeded misspellings that it refuses."""

import argparse
import contextlib
import dataclasses
import enum
import io
import json
import random
import string
import sys
import typing

from vllm_images.verifier.probe import serve_parser

root = serve_parser()
parser = root._subparsers._group_actions[0].choices["serve"]
chance = random.Random(1)
real, wrong = [], []


def misspellings(word, count=2):
    for _ in range(count):
        at, letter = chance.randrange(1, max(len(word), 2)), chance.choice(string.ascii_lowercase)
        head, tail = word[:at], word[at:]
        yield chance.choice(
            [
                head + tail[1:],
                head + letter + tail,
                head + letter + tail[1:],
                head + tail[1:2] + tail[:1] + tail[2:],
            ]
        )


def refuses(*arguments):
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            root.parse_args(["serve", "model", *arguments])
    except SystemExit:
        return True
    return False


def literals(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [value for each in typing.get_args(annotation) for value in literals(each)]


def add_names(kind, names, settings):
    real.extend([kind, settings(name)] for name in names)
    typos = (typo for name in names for typo in misspellings(name) if typo not in names)
    wrong.extend([kind, settings(typo)] for typo in typos)


for action in parser._actions:
    for flag in (
        each for each in action.option_strings if each.startswith("--") and each != "--help"
    ):
        name = flag[2:]
        if flag.startswith("--no-") and isinstance(action, argparse.BooleanOptionalAction):
            real.append(["flag", {name[3:]: False}])
            continue
        choices = [each for each in action.choices or () if each is not None]
        for value in choices or [True if action.nargs == 0 else None]:
            real.append(["choice" if choices else "flag", {name: value}])
        for typo in misspellings(name):
            if not any(known.startswith(f"--{typo}") for known in parser._option_string_actions):
                wrong.append(["flag", {typo: True}])
        for choice in (each for each in choices if isinstance(each, str) and "," not in each):
            wrong += [
                ["choice", {name: typo}] for typo in misspellings(choice, 1) if refuses(flag, typo)
            ]

from vllm import envs  # noqa: E402 (only once a platform is chosen)
from vllm.config import SpeculativeConfig, VllmConfig  # noqa: E402
from vllm.reasoning import ReasoningParserManager  # noqa: E402
from vllm.tool_parsers import ToolParserManager  # noqa: E402

add_names("parser", ToolParserManager.list_registered(), lambda name: {"tool-call-parser": name})
add_names(
    "parser", ReasoningParserManager.list_registered(), lambda name: {"reasoning-parser": name}
)
speculative = {field.name: field.type for field in dataclasses.fields(SpeculativeConfig)}
add_names(
    "method", literals(speculative["method"]), lambda name: {"speculative-config": {"method": name}}
)
for field in dataclasses.fields(VllmConfig):
    flag = field.name.replace("_", "-")
    for config in (
        each
        for each in (field.type, *typing.get_args(field.type))
        if dataclasses.is_dataclass(each)
    ):
        if f"--{flag}" in parser._option_string_actions:
            keys = dataclasses.fields(config)
            add_names("key", [key.name for key in keys], lambda name, flag=flag: {flag: {name: 1}})
            for key in keys:
                enums = [
                    each
                    for each in (key.type, *typing.get_args(key.type))
                    if isinstance(each, enum.EnumMeta)
                ]
                values = literals(key.type) + [name for each in enums for name in each.__members__]
                real.extend(["value", {flag: {key.name: value}}] for value in values)

short = {
    flag: next(each for each in action.option_strings if each.startswith("--"))[2:]
    for action in parser._actions
    for flag in action.option_strings
    if not flag.startswith("--") and flag != "-h"
}
with open(sys.argv[1], "w") as file:
    json.dump(
        {
            "real": real,
            "wrong": wrong,
            "short": short,
            "variables": list(envs.environment_variables),
        },
        file,
    )
