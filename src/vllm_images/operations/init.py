"""Write the files of a new project."""

import importlib.metadata
import json
import re
import tempfile
from pathlib import Path
from typing import Any

from vllm_images import atomic
from vllm_images.authoring import json_schema, yaml_file
from vllm_images.authoring.from_command import recipe_values
from vllm_images.catalog.project import BUILTIN, ProjectFiles
from vllm_images.catalog.recipes import Catalog
from vllm_images.errors import BadInput, shown
from vllm_images.oci.reference import normal_base
from vllm_images.operations.render import render
from vllm_images.progress import Reporter
from vllm_images.workspace import Workspace

_DEFAULT_BASE = "docker.io/vllm/vllm-openai:v0.35.0"
_COPIED = (
    "ci/github.py",
    *(f".github/workflows/{name}.yml" for name in ("recipes", "publish", "drift")),
)
_IGNORED = "/images/*/*/"
_SETTINGS = """\
# Images are REGISTRY/NAME:TARGET. With no registry here, a GitHub remote gives ghcr.io/OWNER.
# registry: ghcr.io/your-team
name: vllm-images
"""
_EXAMPLE_RECIPE: dict[str, Any] = {
    "patches": ["example"],
    "serve": {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "args": {"max-model-len": 2048},
        "speculative": {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3},
    },
}
_EXAMPLE_PATCH = """\
description: Without it, nothing in vLLM's source says that this image is patched.
edits:
  - file: vllm/version.py
    find: "# SPDX-License-Identifier: Apache-2.0\\n"
    replace: "# SPDX-License-Identifier: Apache-2.0\\n# Patched by vllm-images.\\n"
"""
_NVIDIA = {"gpus": True, "resource": "nvidia.com/gpu"}
_FRAGMENTS = {"rocm": "builtin:shared/rocm.yaml", "ascend": "builtin:shared/ascend.yaml"}


def init(
    root: Path, command: str | None, name: str | None, base: str | None, reporter: Reporter
) -> tuple[str, list[Path]]:
    """Start a project or add a recipe to one. Return the new target and the files written."""
    values, notes = recipe_values(command, base) if command is not None else (_EXAMPLE_RECIPE, [])
    model = values["serve"]["model"]
    from_model = "-".join(
        re.findall(r"[a-z0-9]+(?:\.[0-9]+)?", model.rstrip("/").rpartition("/")[2].lower())
    )
    target = (name or (from_model[:100] if command else "example") or "model").lower()
    base = base or values.get("base")
    recipe = _recipe(values, normal_base(base or _DEFAULT_BASE))
    if not re.search(r"(?m)^(extends|  gpus|  devices):", recipe):
        notes.append(
            "the recipe passes no accelerator; add `run: {gpus: true, resource: nvidia.com/gpu}`, "
            f"or extend {' or '.join(_FRAGMENTS.values())}"
        )
    _require_loadable(target, recipe)
    if (root / "recipes").is_dir() and target in ProjectFiles(root).targets:
        raise BadInput(f"{shown(ProjectFiles(root).targets[target])} exists; choose another --name")
    files = {f"recipes/{target}.yaml": recipe} | _project_files(root)
    if command is None:
        files["recipes/patches/example/patch.yaml"] = (
            json_schema.pointer("patch", 3) + _EXAMPLE_PATCH
        )
    written = [root / path for path in files if not (root / path).exists()]
    for path in written:
        atomic.write(path, files[path.relative_to(root).as_posix()].encode())
    if root / "ci/requirements.txt" in written and "git+" not in files["ci/requirements.txt"]:
        notes.append(
            "before CI runs, say in ci/requirements.txt where it can install vllm-images from"
        )
    notes += [] if base else [f"the base is {_DEFAULT_BASE}; change it if you use another"]
    for note in notes:
        reporter.say(f"note: {note}")
    written += _ignore_copies(root / ".gitignore")
    return target, written + [each.path for each in render(Workspace(ProjectFiles(root)), target)]


def _recipe(values: dict[str, Any], base: str) -> str:
    fragment = next((path for word, path in _FRAGMENTS.items() if word in base), None)
    fragment = values.get("extends", fragment)
    head = {"description": f"Serves {values['serve']['model']}", "extends": fragment, "base": base}
    run = (_NVIDIA if "vllm/vllm-openai:" in base else {}) | values.get("run", {})
    recipe = {key: value for key, value in (head | values | head | {"run": run}).items() if value}
    return json_schema.pointer("recipe", 1) + yaml_file.dump(recipe)


def _require_loadable(target: str, recipe: str) -> None:
    """Load the recipe before anything is written, so that a refusal leaves no half-made project."""
    if "/" in target or target.startswith("."):
        raise BadInput(f"--name takes a target's name, not {target!r}")
    with tempfile.TemporaryDirectory() as scratch:
        atomic.write(Path(scratch, "recipes", f"{target}.yaml"), recipe.encode())
        try:
            Catalog(ProjectFiles(Path(scratch))).recipe(target)
        except BadInput as error:
            raise BadInput(
                re.sub(r"(?m)^\S*recipes/\S+ ", "the recipe would be refused: ", str(error))
            ) from None


def _project_files(root: Path) -> dict[str, str]:
    files = {path: (BUILTIN / path).read_text(encoding="utf-8") for path in _COPIED}
    files |= {
        f"schemas/{kind}.json": json.dumps(json_schema.schema(kind), indent=2) + "\n"
        for kind in json_schema.MODELS
    }
    files["ci/requirements.txt"] = _requirement()
    if not (root / "vllm-images.yml").exists():
        files["vllm-images.yaml"] = json_schema.pointer("settings", 0) + _SETTINGS
    return files


def _requirement() -> str:
    """Pin CI to this very installation, if it came from somewhere that CI could reach."""
    origin = json.loads(
        importlib.metadata.distribution("vllm-images").read_text("direct_url.json") or "{}"
    )
    heading = "# What CI installs. A change here rebuilds every image.\n"
    if "vcs_info" in origin:
        return f"{heading}vllm-images @ git+{origin['url']}@{origin['vcs_info']['commit_id']}\n"
    return (
        f"{heading}# Add one line: `vllm-images @ URL` for its repository at a commit, or a "
        "wheel's path.\n"
    )


def _ignore_copies(path: Path) -> list[Path]:
    text = path.read_bytes() if path.exists() else b""
    if _IGNORED.encode() in text:
        return []
    added = f"# Copies that `render` puts beside each Dockerfile\n{_IGNORED}\n".encode()
    atomic.write(path, text + (b"\n" if text and not text.endswith(b"\n") else b"") + added)
    return [path]
