"""Add a recipe's `install` packages without disturbing the accelerator stack."""

import json
import os
import shutil
import subprocess
import tempfile

from ..locating.filesystem import Disk
from ..locating.interpreter import import_paths
from ..locating.survey import distributions, import_name

# The index has only CUDA or CPU builds of these, which would quietly replace the base's.
PROTECTED = ("torch", "torch_npu", "torchaudio", "torchvision", "triton", "vllm", "vllm_ascend")


def install(folder: str, python: str, env: dict[str, str]) -> str | None:
    """Install the packages, and return what went wrong if anything did."""
    with open(os.path.join(folder, "install.json"), encoding="utf-8") as file:
        wanted = json.load(file)
    installer = _installer(python)
    if installer is None:
        return f"{python} has no pip, and the base has no uv"
    guarded = set(PROTECTED) - set(map(import_name, wanted["replace"]))
    before = _versions(python, env, guarded)
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        constraints.write("".join(f"{name}=={version}\n" for name, version in before.items()))
        constraints.flush()
        command = [*installer, "--no-cache-dir", "--constraint", constraints.name]
        command += ["--index-url", wanted["index"]] if wanted.get("index") else []
        command += [] if wanted["deps"] else ["--no-deps"]
        allowed = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "UV_BREAK_SYSTEM_PACKAGES": "1"}
        done = subprocess.run(
            [*command, *wanted["packages"]], cwd=folder, env=os.environ | allowed, check=False
        )
    kept = ", ".join(f"{name} {version}" for name, version in before.items())
    hint = f"the base's {kept} must stay, unless named under install.replace"
    if done.returncode:
        return "the packages could not be installed" + (f"; note that {hint}" if kept else "")
    return hint if _versions(python, env, set(before)) != before else None


def _installer(python: str) -> list[str] | None:
    pip = [python, "-m", "pip"]
    if subprocess.run([*pip, "--version"], capture_output=True, check=False).returncode == 0:
        return [*pip, "install"]
    return ["uv", "pip", "install", "--python", python] if shutil.which("uv") else None


def _versions(python: str, env: dict[str, str], names: set[str]) -> dict[str, str]:
    versions, _ = distributions(Disk(), import_paths(Disk(), env, python).directories)
    return {name: versions[name] for name in sorted(names) if name in versions}
