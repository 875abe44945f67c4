"""What the GitHub workflows run: python ci/github.py matrix | check | publish | drift.

Inputs come from the environment: SINCE (a commit), ENTRY (a matrix entry) and REGISTRY.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from typing import Any

REGISTRY = ["--registry", os.environ["REGISTRY"]] if os.environ.get("REGISTRY") else []


def matrix() -> int:
    entries = changed_entries()
    # GitHub fails a run whose matrix is empty, so the next job is skipped on `any`.
    lines = f"matrix={json.dumps({'include': entries})}\nany={json.dumps(bool(entries))}"
    append("GITHUB_OUTPUT", lines)
    return 0


def check() -> int:
    targets = [entry["target"] for entry in changed_entries()]
    if not targets:
        append("GITHUB_STEP_SUMMARY", "No image changes.")
        return 0
    return summarise("Changed targets against their bases", *targets)


def drift() -> int:
    code = summarise("Every target against the newest vLLM", "--against", "vllm==latest")
    if code == 1:  # news about a base that nobody uses yet, not a broken build
        print("::warning::Some recipes would not survive the newest vLLM; see the summary.")
    return 0 if code == 1 else code


def publish() -> int:
    entry = json.loads(os.environ["ENTRY"])
    target = entry["target"]
    build = ["build", target, "--builder", entry["builder"], "--push", "--no-move", "--json"]
    image = json.loads(tool(*build, *REGISTRY))["images"][0]["tags"][0]
    if entry["verify"]:
        print(tool("verify", target, "--serve", "--image", image))
    moving = tool("promote", target, "--image", image, *REGISTRY).strip()
    append("GITHUB_STEP_SUMMARY", f"Published `{image}` as `{moving}`.")
    return 0


def changed_entries() -> list[dict[str, Any]]:
    """All of them if SINCE is not in this clone, or if CI now installs another vllm-images."""
    since = os.environ.get("SINCE", "")
    same_tool = ["git", "diff", "--quiet", f"{since}^{{commit}}", "--", "ci/requirements.txt"]
    comparable = (
        since and subprocess.run(same_tool, capture_output=True, check=False).returncode == 0
    )
    narrowing = ["--changed-since", since] if comparable else []
    return list(json.loads(tool("matrix", *narrowing, *REGISTRY))["include"])


def summarise(title: str, *arguments: str) -> int:
    done = run("check", *arguments, "--markdown")
    append("GITHUB_STEP_SUMMARY", f"## {title}\n\n{done.stdout}")
    return done.returncode


def tool(*arguments: str) -> str:
    done = run(*arguments)
    if done.returncode:
        print(done.stdout)
        sys.exit(done.returncode)
    return done.stdout


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "vllm_images", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)


def append(variable: str, text: str) -> None:
    print(text)
    if os.environ.get(variable):
        with open(os.environ[variable], "a", encoding="utf-8") as file:
            print(text, file=file)


if __name__ == "__main__":
    sys.exit({step.__name__: step for step in (matrix, check, publish, drift)}[sys.argv[1]]())
