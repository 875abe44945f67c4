"""Set-ups for three chips, and the way to start them dry on real vLLM.

recorded.json holds model-written set-ups. Each has the place at which vLLM 0.36.0 refused it,
under a harness that shares no code with ours, or null.
"""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.standins import environments, wheels
from tests.standins.official import Official
from tests.support.project import REPO, run, write_files
from vllm_images import open_project
from vllm_images.accelerators import CHIPS
from vllm_images.verifier.dry.request import named_models
from vllm_images.verifier.probe import RESULT_MARK

_FILE = json.loads(Path(__file__).with_name("recorded.json").read_text())
CONFIGS = _FILE["configs"]
AITER = {"VLLM_ROCM_USE_AITER": "1"}


class Case(NamedTuple):
    chip: str
    model: str
    flags: dict
    env: dict
    refused_at: str | None = None

    @property
    def devices(self):
        return 1 if self.chip == "gb10" else 8

    @property
    def draft(self):
        return CONFIGS.get(self.flags.get("speculative-config", {}).get("model"))


RECORDED = [Case(*each) for each in _FILE["verdicts"]]
_BACKENDS = """TRITON_ATTN ROCM_ATTN ROCM_AITER_FA ROCM_AITER_UNIFIED_ATTN FLASH_ATTN FLASHINFER
FLEX_ATTENTION TRITON_MLA ROCM_AITER_MLA CUTLASS_MLA FLASHMLA""".split()
_CHOICES = {
    "attention-backend": (0.5, _BACKENDS),
    "kv-cache-dtype": (0.35, ["fp8", "fp8", "fp8_e4m3", "fp8_e5m2", "bfloat16", "fp8_ds_mla"]),
    "block-size": (0.3, [1, 8, 16, 32, 64, 128, 256]),
    "max-num-seqs": (0.2, [8, 64]),
    "enforce-eager": (0.1, [True]),
    "dtype": (0.05, ["float16", "bfloat16"]),
}
_OF_EXPERTS = {
    "moe-backend": (0.3, ["triton", "aiter", "marlin", "cutlass", "flashinfer_trtllm"]),
    "enable-expert-parallel": (0.3, [True]),
}


def seeded(seed, count):
    """Return set-ups that mostly get past the config, to the choice of backends and kernels."""
    chance, cases = random.Random(seed), []
    for chip in ("mi300x", "mi355x", "gb10") * (count // 3):
        model = chance.choice(sorted(CONFIGS.keys() - {"head", "moe_w4a8"}))
        choices = _CHOICES | (_OF_EXPERTS if "experts" in str(CONFIGS[model]) else {})
        flags = {k: chance.choice(v) for k, (odds, v) in choices.items() if chance.random() < odds}
        size = chance.choice([1, 2] if chip == "gb10" else [1, 2, 4, 8])
        flags |= {"tensor-parallel-size": size} | ({"nnodes": size} if chip == "gb10" else {})
        flags |= {"language-model-only": True} if model == "m3" else {}
        uses_aiter = chip != "gb10" and chance.random() < 0.6
        cases.append(Case(chip, model, flags, AITER if uses_aiter else {}))
    return cases


def request(config, flags, chip="h100", env=(), **more):
    usual = {"accelerator": chip and CHIPS[chip].kind, "chip": chip, "names_chip": bool(chip)}
    usual |= {"devices": 8, "added_flags": {}, "variables": list(env), "patched": []}
    usual |= {"memory": chip and CHIPS[chip].memory, "bounds_cache": False, "movable": 0}
    usual |= {"draft": None, "draft_lack": "", "doubt": "", "is_all_in_config": True}
    return usual | {"config": config, "models": named_models("org/model", flags)} | more


def dry_starts(folder, version, cases, changed=None):
    """Return what dry.py says of each case, on a copy of vLLM with some files changed."""
    python, groups = environments.official(version), {}
    folder.mkdir(exist_ok=True, parents=True)
    if changed:
        run("cp", "--recursive", "--link", environments.site_packages(python) / "vllm", folder)
        for path in changed:
            (folder / path).unlink()
        write_files(folder, changed)
    for name, case in cases.items():
        flags, env = case.get("flags", {}), case.get("env", {})
        own = {key: value for key, value in case.items() if key != "reference"}
        asked = request(**own | {"flags": flags})
        key = json.dumps([asked["accelerator"], asked["chip"], asked["devices"], env])
        groups.setdefault(key, {})[name] = case | {"flags": flags, "request": asked}

    def started(number, key):
        (folder / f"{number}.json").write_text(json.dumps(groups[key]))
        env = {"PYTHONPATH": f"{folder}:{REPO / 'src'}", "VLLM_CACHE_ROOT": str(folder / "cache")}
        env |= {"PYTHONDONTWRITEBYTECODE": "", "TMPDIR": str(folder)} | json.loads(key)[-1]
        env["STANDS_IN_FOR"] = json.loads(key)[0] or ""
        done = run(python, REPO / "tests/vllm/dry.py", f"{number}.json", env=env, cwd=folder)
        (folder / f"{number}.log").write_text(done.stderr)
        return re.findall(f"{RESULT_MARK}(.*)", done.stdout)

    largest_first = sorted(groups, key=lambda key: -len(groups[key]))
    with ThreadPoolExecutor(2) as pool:
        lines = pool.map(started, range(len(groups)), largest_first)
        found = dict(json.loads(line) for each in lines for line in each)
    return {name: found[name] for name in cases}


def judged_dry(folder, version, cases, reference=False):
    asked = {
        str(number): {"config": CONFIGS[each.model], "draft": each.draft, "reference": reference}
        | {key: getattr(each, key) for key in ("chip", "flags", "env", "devices")}
        for number, each in enumerate(cases)
    }
    return list(dry_starts(folder, version, asked).values())


def write_recipe(project, cases, base):
    """Write one recipe with each case as a profile, and its model in a folder."""
    configs = {f"{name}/config.json": json.dumps(each) for name, each in CONFIGS.items()}
    models = write_files(project.root.parent / "models", configs)
    profiles = {}
    for number, case in enumerate(cases):
        flags = json.loads(json.dumps(case.flags).replace('"head"', '"/models/head"'))
        run = {"chip": case.chip, "accelerators": case.devices}
        profile = {"model": f"/models/{case.model}", "args": flags, "run": run}
        profiles[f"p{number}"] = profile | {"env": case.env}
    project.recipe(base=base, run={"mounts": f"{models}:/models"}, profiles=profiles)
    return list(profiles)


def errors_of_check(project, cases, base, against=(), companions=()):
    """Return the errors that `check` finds in each case."""
    names = write_recipe(project, cases, base)
    report = open_project(project.root).check(against=against, companions=companions)
    errors = {each.plan.recipe.profile: each.errors for each in report.results}
    return [errors[name] for name in names]


def errors_on_official(project, version, cases):
    """Return each case's errors on the stand-in of its chip's image, and on the wheel alone."""
    found = {}
    for kind in ("rocm", "cuda"):
        own = {n: each for n, each in enumerate(cases) if CHIPS[each.chip].kind == kind}
        base = Official(project.root.parent / kind, kind, version).base()
        wheel = [str(wheels.source("vllm", version))]
        both = [errors_of_check(project, own.values(), base, each) for each in ([], wheel)]
        found |= zip(own, zip(*both, strict=True), strict=True)
    return [found[number] for number in range(len(cases))]
