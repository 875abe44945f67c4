"""`check` against downloading the releases, and against starting vLLM's own parser."""

from __future__ import annotations

import itertools
import json
import socket
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import TOOL, Goals, Run, medians, metered, run
from tests.standins import environments
from tests.standins.official import Official

_RELEASES = ["0.27.1", *(f"0.{minor}.0" for minor in range(28, 37))]
# The work is fixed, so that the figure does not move as the catalogue grows.
_TARGETS = [
    f"{chip}{kind}"
    for chip in ("mi355x", "mi300x", "mi325x", "spark", "ascend")
    for kind in ("", "-stable")
]
_TARGETS += ["spark-yue2", "cpu"]
_PARSER = "from vllm_images.verifier.probe import serve_parser; serve_parser()"
_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "max_position_embeddings": 8192,
    "vocab_size": 32000,
}
_EITHER = (0, 1)  # some recipes rightly fail on some releases


def main(folder: Path) -> bool:
    goals = Goals()
    everything = ["check", *_TARGETS, "--against", f"vllm>={_RELEASES[0]},<={_RELEASES[-1]}"]
    downloads = []
    size = 0.0
    for version in _RELEASES:
        with tempfile.TemporaryDirectory(dir=folder) as into:
            pip = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "--no-deps",
                "--no-cache-dir",
                "--dest",
                into,
            ]
            seconds = run([*pip, "--only-binary", ":all:", f"vllm=={version}"]).seconds
            (wheel,) = Path(into).glob("*.whl")
            size += wheel.stat().st_size
            downloads.append(seconds + run(["unzip", "-q", wheel, "-d", into]).seconds)
    five = ["check", "spark", "--against", f"vllm>={_RELEASES[-5]},<={_RELEASES[-1]}"]
    peer, cold = (
        sum(downloads[-5:]),
        metered(five, _EITHER, VLLM_IMAGES_CACHE=f"{folder}/5").seconds,
    )
    detail = f"{peer:.1f} s against {cold:.2f} s"
    goals.at_least("cold, one target on five releases: download / check", peer / cold, 5, detail)
    peer = sum(downloads)
    cold, megabytes, read = metered(everything, _EITHER, VLLM_IMAGES_CACHE=f"{folder}/cold")
    goals.at_least(
        "cold: pip download and unzip / check",
        peer / cold,
        5,
        f"{peer:.1f} s against {cold:.2f} s",
    )
    goals.at_most(
        "cold: % of the wheels' bytes read",
        100 * read / size,
        1,
        f"{read / 1e6:.1f} of {size / 1e6:.0f} MB",
    )
    goals.at_most("cold: MB of memory", megabytes, 300)
    _one_target(goals, folder, size / len(_RELEASES))
    _on_an_official_base(goals, folder)
    with socket.create_server(("127.0.0.1", 0)) as silent:  # it accepts, and never answers
        hub = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        newest = [*TOOL, "check", "--against", f"vllm=={_RELEASES[-1]}"]
        offline = run(newest, _EITHER, VLLM_IMAGES_CACHE=f"{folder}/cold").seconds
        waited = run(newest, _EITHER, VLLM_IMAGES_CACHE=f"{folder}/cold", **hub).seconds - offline
    goals.at_most("seconds lost to a silent hub, all targets", waited, 5)
    return goals.missed


def _on_an_official_base(goals: Goals, folder: Path) -> None:
    """Time a warm check on the ROCm stand-in, which has a plugin, beside the wheel alone."""
    project, version = folder / "rocm", _RELEASES[-1]
    base = Official(folder / "bases", "rocm", version).base()
    (project / "recipes").mkdir(parents=True)
    (project / "recipes/t.yaml").write_text(f"extends: builtin:mi355x-glm\nbase: {base}\n")

    def check(*against: str) -> Run:
        return run([*TOOL, "-C", project, "check", *against], VLLM_IMAGES_CACHE=f"{folder}/one")

    for state in ("not locked", "locked"):
        image, wheel = medians(7, check, lambda: check("--against", f"vllm=={version}"))
        detail = f"{image:.2f} s against {wheel:.2f} s"
        goals.at_most(f"warm, {state}: ROCm stand-in / the wheel", image / wheel, 1.5, detail)
        run([*TOOL, "-C", project, "lock"], VLLM_IMAGES_CACHE=f"{folder}/one")


def _one_target(goals: Goals, folder: Path, wheel_size: float) -> None:
    """Time a recipe whose model and draft can be read, so that all of the check runs."""
    python = environments.official(_RELEASES[-1])
    project, cache = folder / "project", f"{folder}/one"
    (project / "recipes").mkdir(parents=True)
    (project / "config.json").write_text(json.dumps(_LLAMA))
    one = ["-C", str(project), "check", "--against", f"vllm=={_RELEASES[-1]}"]
    sequences = itertools.count(8)

    def edit() -> None:
        draft = {"method": "eagle3", "model": str(project), "num_speculative_tokens": 3}
        serve = {
            "model": str(project),
            "args": {"max-num-seqs": next(sequences)},
            "speculative": draft,
        }
        recipe = {"base": "127.0.0.1:1/base", "run": {"gpus": True}, "serve": serve}
        (project / "recipes/t.yaml").write_text(json.dumps(recipe))

    def warm() -> Run:
        return run([*TOOL, *one], VLLM_IMAGES_CACHE=cache)

    def edited() -> Run:
        edit()
        return warm()

    edit()
    cold = metered(one, VLLM_IMAGES_CACHE=cache)
    detail = f"{cold.received / 1e6:.1f} MB in {cold.seconds:.1f} s"
    goals.at_most(
        "one target, cold: % of the wheel read", 100 * cold.received / wheel_size, 1, detail
    )
    parser, *times = medians(
        5, lambda: run([python, "-c", _PARSER], PYTHONPATH="src"), edited, warm
    )
    for name, seconds, goal in zip(("after an edit", "warm"), times, (10, 20), strict=True):
        detail = f"{parser:.1f} s against {seconds:.3f} s"
        goals.at_least(f"{name}: vLLM's parser / check", parser / seconds, goal, detail)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
