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
from vllm_images.capture.script import Script
from vllm_images.catalog import json_schema, yaml_file
from vllm_images.catalog.accelerator import first_known
from vllm_images.catalog.project import BUILTIN, ProjectFiles
from vllm_images.catalog.recipe_schema import typed_chip
from vllm_images.catalog.validation import NAME, NAME_RULE
from vllm_images.errors import BadInput, shown
from vllm_images.importing import hardware
from vllm_images.importing.from_command import recipe_values, spark_of
from vllm_images.importing.spark_recipe import lacking_files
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


class _New(NamedTuple):
    target: str
    recipe: str
    notes: Sequence[Remark]
    files: Mapping[str, bytes]  # that the recipe needs, by path in the project
    programs: Sequence[str] = ()  # those of them that can be run

    @property
    def contents(self) -> dict[str, bytes]:
        return {**self.files, f"recipes/{self.target}.yaml": self.recipe.encode()}


def init(
    root: Path,
    command: str | None,
    name: str | None,
    base: str | None,
    reporter: Reporter,
    for_mods: Script | None = None,
) -> tuple[str, list[Path]]:
    """Start a project or add a recipe to one. Return the new target and the files written.

    With a base, a spark-vllm-docker recipe's mods are captured, with the options of `for_mods`.
    """
    values, said = recipe_values(command, base) if command is not None else (_EXAMPLE_RECIPE, [])
    notes = list(map(Remark.note, said))
    target = _target(root, name or (None if command else "example"), values["serve"]["model"])
    files, programs = dict[str, bytes](), list[str]()
    if spark := command and spark_of(command):
        from vllm_images.capture.mods import with_mods

        workspace = Workspace(ProjectFiles(root), reporter=reporter)
        how = (for_mods or Script(Path())) if base else None
        values, stored, modes, remarks = with_mods(workspace, values, spark.mods(), how)
        files, programs = _relative(workspace, stored, modes)
        notes += [*remarks, *map(Remark.note, lacking_files(values))]
    base = base or values.get("base")
    accelerator, reasons = hardware.guess(values, base and normal_base(base))
    notes += map(Remark.note, reasons)
    chip = hardware.guess_chip(values, normal_base(base) if base else "", accelerator)
    if not base:
        accelerator = first_known([accelerator, CUDA])
        base = accelerator.base
        notes.append(Remark.note(f"the base is {base}; change it if you use another"))
    if command is None:
        example = json_schema.pointer("patch", 3) + _EXAMPLE_PATCH
        files[_EXAMPLE_PATH] = example.encode()
    recipe = _recipe(values, normal_base(base), accelerator, chip)
    new = _New(target, recipe, notes, files, programs)
    return _write(root, new, _context_files(new), reporter)


def init_from_script(
    root: Path, script: Script, name: str | None, base: str, reporter: Reporter
) -> tuple[str, list[Path]]:
    """Do as `init` does, with a recipe made from what a launch script does on the base."""
    from vllm_images.capture.capturing import captured, stored_files
    from vllm_images.capture.command import unusable
    from vllm_images.capture.parts import launch_parts

    workspace = Workspace(ProjectFiles(root), reporter=reporter)
    base = workspace.image_name(base)
    if name:
        _target(root, name, "")  # before the script has run for minutes
    with captured(workspace, script, base, is_mod=False) as (run, platform):
        parts = launch_parts(run, lambda model: _target(root, name, model), script.allow_partial)
    accelerator, reasons = hardware.guess(parts.values, base)
    head = {
        "platform": (platform != "linux/amd64" or accelerator.is_arm) and platform,
        "patches": [parts.name] * bool(parts.edits.changes),
    }
    description = f"What {script.path.name} changes before it serves."
    files, programs = _relative(workspace, *stored_files(workspace, parts, description))
    notes = [*parts.notes, *(Remark.note(each) for each in reasons)]
    chip = hardware.guess_chip(parts.values, base, accelerator)
    recipe = _recipe(head | parts.values, base, accelerator, chip)
    new = _New(parts.name, recipe, notes, files, programs)
    try:
        context = _context_files(new)
    except BadInput as error:
        raise unusable(run, error) from None
    return _write(root, new, context, reporter)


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
    target, site = _target(root, name, model), Site(recipes, workspace.cache, reporter)
    values, notes = model_values(site, model, chip, base and workspace.image_name(base), draft)
    recipe = _recipe(values, values["base"], ACCELERATORS[CHIPS[chip].kind], chip)
    new = _New(target, recipe, [Remark.note(each) for each in notes], {})
    return _write(root, new, _context_files(new), reporter)


def _relative(
    workspace: Workspace, stored: Mapping[Path, bytes | None], modes: Mapping[Path, int]
) -> tuple[dict[str, bytes], list[str]]:
    own = workspace.files.root
    files = {path.relative_to(own).as_posix(): new or b"" for path, new in stored.items()}
    return files, [path.relative_to(own).as_posix() for path in modes]


def _target(root: Path, name: str | None, model: str) -> str:
    """Return the new target's name, which must be free."""
    words = re.findall(r"[a-z0-9]+(?:\.[0-9]+)?", model.rstrip("/").rpartition("/")[2].lower())
    target = (name or "-".join(words)[:100].rstrip("-.") or "model").lower()
    if not re.fullmatch(NAME, target) or len(target) > 100:
        raise BadInput(f"--name takes a target's name, not {target!r}: up to 100 {NAME_RULE}")
    if (root / "recipes").is_dir() and target in ProjectFiles(root).targets:
        raise BadInput(f"{shown(ProjectFiles(root).targets[target])} exists; choose another --name")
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
                "the recipe passes no accelerator; add `run: {gpus: true, resource: "
                f"{CUDA.resource}}}`, or extend {fragments}"
            )
        )
    elif not re.search(r"(?m)^  chip:", new.recipe):
        notes.append(
            Remark.note(f"to be judged on your chip, set run.chip to one of {', '.join(CHIPS)}")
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
        reporter.note("its packages need `vllm-images lock`, and then `vllm-images render`")
        return new.target, written
    rendered = render(workspace, new.target)
    return new.target, written + [each.path for each in rendered if each.state != "orphaned"]


def _recipe(values: dict[str, Any], base: str, accelerator: Accelerator, chip: str | None) -> str:
    fragment, run = hardware.host_keys(values, accelerator)
    run = ({"chip": chip} if chip else {}) | run
    head = {"description": f"Serves {values['serve']['model']}", "hardware": values.get("hardware")}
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
