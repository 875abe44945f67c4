"""What hints cost a check of many releases, and what memory a check of many targets takes."""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import TOOL, Goals, Run, medians, metered, run
from vllm_images import atomic, open_project
from vllm_images.cache import Cache
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.sources.releases import Releases

_RELEASES = "vllm>=0.14.0,<=0.35.0"
_NEWEST = "vllm==0.35.0"
_EITHER = (0, 1)  # some patches and recipes rightly fail on some releases
# Each patch is the first hunks of what upstream changed in two busy files between two releases.
_PATCHES = {
    ("0.15.1", "0.16.0"): ("v1/worker/gpu_model_runner.py", "v1/core/sched/scheduler.py"),
    ("0.18.1", "0.19.0"): ("engine/arg_utils.py", "config/vllm.py"),
    ("0.21.0", "0.22.0"): ("model_executor/models/deepseek_v2.py", "config/speculative.py"),
    ("0.24.0", "0.25.0"): ("v1/worker/gpu_input_batch.py", "config/model.py"),
    ("0.28.0", "0.29.0"): ("v1/core/kv_cache_utils.py", "v1/worker/gpu_worker.py"),
    ("0.32.0", "0.33.0"): ("v1/engine/async_llm.py", "platforms/rocm.py"),
}
_HUNKS_OF_A_FILE = 4
_WITHOUT_HINTS = """
from vllm_images.runtime.patching import edits, evidence
assert edits.nearest_source and evidence.looks_fixed
edits.nearest_source = lambda *_: ""
evidence.looks_fixed = lambda *_: False
from vllm_images.cli import main
main()
"""
_TARGETS = 500
_OWN_PATCHES = 50  # each leaves the release in another state, which must be read anew


def main(folder: Path) -> bool:
    goals = Goals()
    _hints(goals, folder / "hints")
    _memory(goals, folder / "memory")
    return goals.missed


def _hints(goals: Goals, project: Path) -> None:
    cache = project / "cache"
    names = _write_patches(project, Releases(Cache(cache / "entries", 1 << 30)))
    check = ["-C", str(project), "check", "--against", _RELEASES]
    check += [word for name in names for word in ("--patch", name)]

    def cpu_time(*program: str) -> Run:
        before = os.times()
        done = run([*program, *check], _EITHER, VLLM_IMAGES_CACHE=str(cache))
        after = os.times()
        used = after.children_user + after.children_system
        return Run(used - before.children_user - before.children_system, done.output)

    printed = run([*TOOL, *check, "--json"], _EITHER, VLLM_IMAGES_CACHE=str(cache)).output
    results = json.loads(printed)["results"]
    found = [patch for result in results for patch in result["patches"]]
    drifted = sum(patch["state"] == "drifted" for patch in found)
    hints = sum(patch.get("detail", "").count("\n--- expected\n") for patch in found)
    if 2 * drifted < len(found) or hints < drifted:
        sys.exit(f"only {drifted} of {len(found)} verdicts are drifted, with {hints} hints")
    hinted, plain = medians(
        5, lambda: cpu_time(*TOOL), lambda: cpu_time(sys.executable, "-c", _WITHOUT_HINTS)
    )
    name = f"{len(names)} patches on {len(results)} releases: CPU time with hints / without"
    detail = f"{hinted:.2f} s against {plain:.2f} s; {drifted} drifted, {hints} hints"
    goals.at_most(name, hinted / plain, 2, detail)


def _write_patches(project: Path, releases: Releases) -> list[str]:
    names = []
    for versions, files in _PATCHES.items():
        listed = (releases.select("vllm", f"=={version}")[0] for version in versions)
        older, newer = (releases.open("vllm", each).tree for each in listed)
        diff = ""
        for path in (f"vllm/{file}" for file in files):
            whole = file_diff(path, older.read(path), newer.read(path), sections=True)
            header, *hunks = re.split(r"(?m)^(?=@@ -)", whole)
            diff += header + "".join(hunks[:_HUNKS_OF_A_FILE])
        names.append(f"from-{versions[0]}")
        folder = project / "recipes/patches" / names[-1]
        atomic.write(folder / "fix.diff", diff.encode())
        atomic.write(folder / "patch.yaml", b"description: Upstream's.\ndiff: fix.diff\n")
    return names


def _memory(goals: Goals, project: Path) -> None:
    built_in = open_project(Path(__file__).parents[1]).targets
    files = {f"p{number}": "vllm/config/cache.py" for number in range(_OWN_PATCHES)}
    for name, file in (files | {"shared": "vllm/v1/worker/gpu_model_runner.py"}).items():
        find = "logger = init_logger(__name__)\n"
        edit = {"file": file, "find": find, "replace": f"{find}OWN = {name!r}\n"}
        patch = {"description": "One of many.", "edits": [edit]}
        atomic.write(project / f"recipes/patches/{name}/patch.yaml", json.dumps(patch).encode())
    for number in range(_TARGETS):
        recipe: dict[str, object] = {"extends": f"builtin:{built_in[number % len(built_in)]}"}
        if "yue2" not in str(recipe["extends"]):  # which starts no server
            recipe["serve"] = {"args": {"max-num-seqs": number + 1}}
        if number % 5 == 0:
            recipe["patches"] = [f"p{number // 5 % _OWN_PATCHES}"]
        elif number % 5 > 1:
            recipe["patches"] = ["shared"]
        atomic.write(project / f"recipes/target-{number}.yaml", json.dumps(recipe).encode())
    check = ["-C", str(project), "check", "--against", _NEWEST]
    for name in ("cold", "warm"):
        usage = metered(check, _EITHER, VLLM_IMAGES_CACHE=f"{project}/cache")
        detail = f"in {usage.seconds:.1f} s"
        goals.at_most(f"{_TARGETS} targets, {name}: MB of memory", usage.megabytes, 200, detail)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
