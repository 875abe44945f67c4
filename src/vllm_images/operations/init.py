"""Write the files of a new project."""

import importlib.metadata
import json
import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images import atomic
from vllm_images.accelerators import ACCELERATORS, CHIPS, CUDA, Accelerator
from vllm_images.catalog import json_schema, yaml_file
from vllm_images.catalog.accelerator import first_known
from vllm_images.catalog.project import BUILTIN, ProjectFiles
from vllm_images.catalog.recipe_schema import typed_chip
from vllm_images.catalog.validation import NAME, NAME_RULE
from vllm_images.errors import BadInput, shown
from vllm_images.importing import hardware
from vllm_images.oci.reference import normal_base
from vllm_images.operations.render import is_rendered_folder, render, require_own
from vllm_images.progress import Remark, Reporter
from vllm_images.workspace import Workspace

_COPIED = (
    "ci/github.py",
    *(f".github/workflows/{name}.yml" for name in ("recipes", "publish", "drift")),
)
# A comment, our line, and the line that takes a folder of the user's own out of it.
_GIT_LINES = {
    ".gitignore": (
        "Copies that `render` puts beside each Dockerfile",
        "/images/*/*/",
        "!/images/{}/*/",
    ),
    ".gitattributes": (
        "So that a pull request shows the recipe",
        "/images/** linguist-generated",
        "/images/{}/** -linguist-generated",
    ),
}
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
_EXAMPLE_PATH = "recipes/patches/example/patch.yaml"
_EXAMPLE_PATCH = """\
description: Without it, nothing in vLLM's source says that this image is patched.
edits:
  - file: vllm/version.py
    find: "# SPDX-License-Identifier: Apache-2.0\\n"
    replace: "# SPDX-License-Identifier: Apache-2.0\\n# Patched by vllm-images.\\n"
"""


class RefusedRecipe(BadInput):
    """The new recipe would not load."""


class Draft(NamedTuple):
    """This is a recipe's own keys, before its accelerator is known."""

    target: str
    values: Mapping[str, Any]
    notes: Sequence[Remark]
    files: Mapping[str, bytes]  # that the recipe needs, by path in the project
    programs: Sequence[str] = ()  # those of them that can be run


class _New(NamedTuple):
    target: str
    recipe: str
    notes: Sequence[Remark]
    files: Mapping[str, bytes]
    programs: Sequence[str] = ()

    @property
    def contents(self) -> dict[str, bytes]:
        return {**self.files, f"recipes/{self.target}.yaml": self.recipe.encode()}


def init(
    root: Path, name: str | None, base: str | None, reporter: Reporter
) -> tuple[str, list[Path]]:
    """Start a project with an example, or add that. Return the new target and the files written."""
    target = target_name(root, name or "example", "")
    files = {_EXAMPLE_PATH: (json_schema.pointer("patch", 3) + _EXAMPLE_PATCH).encode()}
    return add_recipe(root, Draft(target, _EXAMPLE_RECIPE, [], files), base, reporter)


def add_recipe(
    root: Path, draft: Draft, base: str | None, reporter: Reporter
) -> tuple[str, list[Path]]:
    """Write a recipe, with the keys for its accelerator, and whatever else a project lacks."""
    values, notes = dict(draft.values), list(draft.notes)
    accelerator, reasons = hardware.guess(values, base and normal_base(base))
    notes += map(Remark.note, reasons)
    chip = hardware.guess_chip(values, normal_base(base) if base else "", accelerator)
    if not base:
        accelerator = first_known([accelerator, CUDA])
        base = accelerator.base
        notes.append(
            Remark.note(
                f"the recipe's base is {base}; change `base` in the recipe if you use another image"
            )
        )
    if values.get("platform") == "linux/amd64" and not accelerator.is_arm:
        del values["platform"]
    recipe = _recipe(values, normal_base(base), accelerator, chip)
    new = _New(draft.target, recipe, notes, draft.files, draft.programs)
    return _write(root, new, _context_files(new), reporter)


def init_from_model(
    root: Path,
    model: str,
    chip: str,
    name: str | None,
    base: str | None,
    reporter: Reporter,
    draft: bool = False,
    recipes: str | None = None,
) -> tuple[str, list[Path]]:
    """Do as `init` does, with the command that vLLM's own recipes have for a model on a chip."""
    from vllm_images.importing.from_model import model_values
    from vllm_images.importing.site import Site

    workspace, chip = Workspace(ProjectFiles(root), reporter=reporter), typed_chip(chip)
    model = re.sub(r"^https://(huggingface\.co|recipes\.vllm\.ai)/|/$", "", model.strip())
    target, site = target_name(root, name, model), Site(recipes, workspace.cache, reporter)
    values, notes = model_values(site, model, chip, base and workspace.image_name(base), draft)
    recipe = _recipe(values, values["base"], ACCELERATORS[CHIPS[chip].kind], chip)
    new = _New(target, recipe, [Remark.note(each) for each in notes], {})
    return _write(root, new, _context_files(new), reporter)


def target_name(root: Path, name: str | None, model: str) -> str:
    """Return the new target's name, which must be free."""
    words = re.findall(r"[a-z0-9]+(?:\.[0-9]+)?", model.rstrip("/").rpartition("/")[2].lower())
    target = (name or "-".join(words)[:100].rstrip("-.") or "model").lower()
    if not re.fullmatch(NAME, target) or len(target) > 100:
        raise BadInput(f"--name takes a target's name, not {target!r}: up to 100 {NAME_RULE}")
    if (root / "recipes").is_dir() and target in ProjectFiles(root).targets:
        raise BadInput(
            f"{shown(ProjectFiles(root).targets[target])} exists already; choose another --name"
        )
    return target


def _write(
    root: Path, new: _New, context: Collection[str], reporter: Reporter
) -> tuple[str, list[Path]]:
    files = new.contents | {path: text.encode() for path, text in _project_files(root).items()}
    missing = {root / path: new for path, new in files.items() if not os.path.lexists(root / path)}
    require_own(root / "images" / new.target, context)
    for path, content in new.files.items():
        is_taken = root / path not in missing and path != _EXAMPLE_PATH
        if is_taken and (root / path).read_bytes() != content:
            raise BadInput(f"{shown(root / path)} exists; move it, or choose another --name")
    atomic.write_all(missing, root, {root / path: 0o755 for path in new.programs})
    notes = list(new.notes)
    if not re.search(r"(?m)^(extends|  gpus|  devices):", new.recipe):
        fragments = " or ".join(each.fragment for each in ACCELERATORS.values() if each.fragment)
        notes.append(
            Remark.note(
                "the recipe gives its container no GPU; add `run: {gpus: true, resource: "
                f"{CUDA.resource}}}`, or extend {fragments}"
            )
        )
    elif not re.search(r"(?m)^  chip:", new.recipe):
        notes.append(
            Remark.note(
                f"to check the recipe for your chip, set run.chip to one of {', '.join(CHIPS)}"
            )
        )
    if b"git+" not in missing.get(root / "ci/requirements.txt", b"git+"):
        notes.append(
            Remark.note(
                "before CI runs, say in ci/requirements.txt where it can install vllm-images from"
            )
        )
    reporter.tell(notes)
    written = [*missing, *(root / name for name in _GIT_LINES if _add_line(root / name))]
    workspace = Workspace(ProjectFiles(root))
    if (install := workspace.plan(new.target).install) and install.lack:
        reporter.note(
            "the recipe's packages are not pinned, so run `vllm-images lock` before you build"
        )
        return new.target, written
    rendered = render(workspace, new.target)
    return new.target, written + [each.path for each in rendered if each.state != "orphaned"]


def _recipe(values: dict[str, Any], base: str, accelerator: Accelerator, chip: str | None) -> str:
    fragment, run = hardware.host_keys(values, accelerator)
    run = ({"chip": chip} if chip else {}) | run
    model = values.get("serve", {}).get("model")
    head = {"description": model and f"Serves {model}", "hardware": values.get("hardware")}
    head |= {"extends": fragment, "base": base}
    recipe = {key: value for key, value in (head | values | head | {"run": run}).items() if value}
    return json_schema.pointer("recipe", 1) + yaml_file.dump(recipe)


def _context_files(new: _New) -> Collection[str]:
    """Load the recipe before anything is written, so that a refusal leaves no half-made project."""
    with tempfile.TemporaryDirectory() as scratch:
        for path, content in new.contents.items():
            atomic.write(Path(scratch, path), content)
        try:
            return Workspace(ProjectFiles(Path(scratch))).plan(new.target).files
        except BadInput as error:
            raise RefusedRecipe(
                re.sub(
                    r"(?m)^\S*recipes/\S+ ",
                    "the new recipe would be invalid: ",
                    str(error),
                )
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


def _add_line(path: Path) -> bool:
    (comment, line, exception), text = _GIT_LINES[path.name], b""
    if path.exists():
        text = path.read_bytes()
    if line.encode() in text:
        return False
    folders = sorted(path.parent.glob("images/*/"))
    others = [re.sub(r"[^\w.-]", "?", e.name) for e in folders if not is_rendered_folder(e)]
    lines = [f"# {comment}", line, *map(exception.format, others)]
    text += b"\n" * bool(text and not text.endswith(b"\n"))
    atomic.write(path.resolve(), text + "".join(f"{each}\n" for each in lines).encode())
    return True
