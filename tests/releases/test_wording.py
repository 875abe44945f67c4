"""A finding is data: rewording it changes no verdict, and the manual lists its code."""

import json
import re
import typing

from tests.standins import wheels
from tests.support.project import NO_ENGINE, REPO, write_files
from vllm_images.check.problems import Code, Problem
from vllm_images.runtime.patching.model import Verdict
from vllm_images.verifier.dry.request import STOCK

NGRAM = {"method": "ngram", "num_speculative_tokens": 2}
FAKED = NGRAM | {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2}
PARSER = "from vllm.tool_parsers import ToolParserManager as M\n"


def write_recipes(project, base):
    configs = {"m": STOCK, "new": STOCK | {"architectures": ["NoSuchForCausalLM"]}}
    files = {f"{name}/config.json": json.dumps(each) for name, each in configs.items()}
    models = write_files(project.root.parent / "models", files | {"m/a.safetensors": "1" * 99})
    project.edit("drifted", "no such text", "other", file="vllm/version.py")
    project.write("recipes/p.py", PARSER)
    plugin = {"tool-call-parser": "own", "tool-parser-plugin": "/opt/p.py"}
    cases = {
        "sound": {"args": {"moe-backend": "triton"}},
        "flags": {"args": {"enforce-eagre": True, "dtype": "float33", "max-model": 64}},
        "heads": {"args": {"tensor-parallel-size": 3}},
        "class": {"model": "/models/new"},
        "faked": {"speculative": FAKED},
        "draft": {"speculative": {"method": "eagle3", "num_speculative_tokens": 2}},
        "plugin": {"args": plugin, "more": {"files": {"/opt/p.py": "p.py"}}},
        "placed": {"more": {"files": {"/etc/passwd": "p.py"}}},
        "accepted": {"args": {"seeed": 1}, "more": {"accept": {"seeed": "Ours.", "a": "Stale."}}},
        "patched": {"more": {"patches": ["drifted"]}},
        "memory": {"args": {"gpu-memory-utilization": 0.0001}},
    }
    for name, serve in cases.items():
        run = {"chip": "h100", "gpus": True, "mounts": f"{models}:/models"}
        more = serve.pop("more", {})
        project.recipe(name, base=base, run=run, serve={"model": "/models/m"} | serve, **more)
    return list(cases)


def test_garbling_every_message_changes_no_verdict_or_exit_code(
    project, standins, monkeypatch, tmp_path
):
    targets = write_recipes(project, standins.release("0.36.0"))

    def outcomes(cache):
        env = NO_ENGINE | {"VLLM_IMAGES_CACHE": tmp_path / cache}
        results = project.json("check", env=env, code=1)["results"]
        texts = [each.pop("message") for result in results for each in result["problems"]]
        texts += [each.pop("detail", "") for result in results for each in result["patches"]]
        build = ["--output", tmp_path / "t.tar", "--skip-serve-check"]
        codes = [
            project.cli("build", name, *build[:count], env=env, code=None).returncode
            for name in targets
            for count in ([2, 3] if name in ("placed", "faked") else [2])
        ]
        return results, codes, texts

    results, codes, texts = outcomes("plain")
    new, init = Problem.__new__, Verdict.__init__
    monkeypatch.setattr(Problem, "__new__", lambda c, s, t, _, *a, **k: new(c, s, t, "?", *a, **k))

    def garbled(self, name, state, detail="", *rest, **named):
        init(self, name, state, detail and "?", *rest, **named)

    monkeypatch.setattr(Verdict, "__init__", garbled)
    *after, other_texts = outcomes("garbled")
    assert after == [results, codes] and set(codes) == {0, 1}
    assert not set(texts) & set(other_texts) - {""}
    assert len({each["code"] for result in results for each in result["problems"]}) >= 10


def test_the_manual_lists_every_code():
    listed = re.findall(r"`([a-z-]+)`", (REPO / "docs/reference.md").read_text())
    assert set(typing.get_args(Code)) - set(listed) == {"left-to-verify"}  # which is no problem


def test_under_github_actions_a_finding_is_an_annotation(project):
    project.recipe(serve={"model": "m", "args": {"dtype": "100%,\nx"}})
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": project.root.parent}
    against = ["--against", wheels.source("vllm", "0.36.0")]
    said = project.cli("check", *against, "--json", env=env, code=1).stderr
    assert re.search(
        r"(?m)^::error file=project/recipes/t.yaml,line=\d+::--dtype: 100%25,%0A", said
    )
    assert "::" not in project.cli("check", *against, code=1).stderr
