"""Make a patch from what a mod's script really changes."""

from pathlib import Path
from typing import NamedTuple

from vllm_images import atomic
from vllm_images.capture.capturing import captured, stored_files
from vllm_images.capture.parts import mod_parts
from vllm_images.capture.script import Script
from vllm_images.catalog import yaml_file
from vllm_images.workspace import Workspace


class CapturedPatch(NamedTuple):
    folder: Path | None  # none if the script changed no installed package
    written: list[Path]
    lines: str  # the YAML that a recipe needs for what no patch can hold


def capture_patch(
    workspace: Workspace,
    name: str,
    script: Script,
    base: str,
    *,
    description: str | None = None,
    upstream: str | None = None,
) -> CapturedPatch:
    """Run a script on a base, and store its changes to packages and the files that it drops."""
    folder = workspace.files.new_folder("patches", name)
    with captured(workspace, script, workspace.image_name(base), is_mod=True) as (run, _):
        parts = mod_parts(run, name, script.allow_partial)
    files, modes = stored_files(workspace, parts, description, upstream)
    atomic.write_all(files, workspace.files.root, modes)
    workspace.reporter.tell(parts.notes)
    lines = yaml_file.dump(parts.values) if parts.values else ""
    return CapturedPatch(folder if parts.edits.changes else None, sorted(files), lines)
