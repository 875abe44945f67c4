"""Tell what kind of text --from-command was given."""

import re
import textwrap
from pathlib import Path
from typing import Literal

from vllm_images.errors import BadInput, shown

Format = Literal["dockerfile", "compose", "kubernetes", "spark", "shell"]
_KEY = r"""(?m)^(?:\{{\s*|\s*(?="))?["']?(?:{})["']? *:(?:\s|$)"""
_READ: dict[Format, str] = {
    "dockerfile": r"\A(ARG\s.*\n)*(FROM\s+\S|from\s+\S+[:/]\S+\s)",
    "compose": _KEY.format("services|include"),
    "kubernetes": _KEY.format("apiVersion"),
    "spark": _KEY.format("command|container|recipe_version|sparkrun_version"),
}
_NOT_READ = {
    "a Helm template; render it with `helm template` first": r"\{\{-? *(\.Values|include )",
    "a Helm chart's values; render the chart with `helm template` first": _KEY.format(
        "servingEngineSpec|modelArtifacts|replicaCount"
    ),
    "a kustomization; render it with `kubectl kustomize` first": r"(?m)^kind: *Kustomization",
    "a GitHub Actions workflow": _KEY.format("jobs"),
    "a SkyPilot task": _KEY.format("run|setup"),
    "an Ansible playbook": r"(?m)^(- |  )hosts:\s",
    "a systemd unit": r"(?m)^\[(Service|Container)\]$",
    "an Apptainer definition": r"(?im)^Bootstrap:\s",
}
_SUFFIXES = {".yaml": "YAML", ".yml": "YAML", ".json": "JSON", ".toml": "TOML", ".tf": "Terraform"}
_SUFFIXES |= {".py": "Python", ".ipynb": "Jupyter"}
_WHAT_IS_READ = (
    "It reads a shell command, a Dockerfile, a Compose file, a Kubernetes workload, and a recipe "
    "of sparkrun or spark-vllm-docker"
)


def format_of(text: str, path: Path | None) -> Format:
    if text.startswith("#!") and "python" not in text.partition("\n")[0]:
        return "shell"
    lines = textwrap.dedent(text).splitlines()
    text = "".join(f"{line}\n" for line in lines if line.strip()[:1] not in ("", "#"))
    found = next((name for name, pattern in _READ.items() if re.search(pattern, text)), None)
    others = [name for name, pattern in _NOT_READ.items() if re.search(pattern, text)]
    others = [each for each in others if not found or "render it" in each]
    if not found and path and path.suffix in _SUFFIXES:
        others.append(f"a {_SUFFIXES[path.suffix]} file of another kind")
    if others and found != "dockerfile":
        subject = shown(path) if path else "the text"
        raise BadInput(
            f"--from-command cannot read {subject}, which is {others[0]}. {_WHAT_IS_READ}"
        )
    return found or "shell"
