"""Make a patch's folder from diffs, pull requests, or an original and an edited directory."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from vllm_images import atomic
from vllm_images.catalog import text
from vllm_images.catalog.diff_paths import require_rooted, select
from vllm_images.catalog.diffs import parse_diff
from vllm_images.catalog.patch_schema import ROOT
from vllm_images.errors import BadInput
from vllm_images.patchwork import comparing, series
from vllm_images.patchwork.base import open_packages
from vllm_images.patchwork.given_diffs import GivenDiff, is_url, read_diffs
from vllm_images.patchwork.patch_folder import new_manifest, usual_description
from vllm_images.runtime.patching.drift import Drift
from vllm_images.runtime.patching.hunks import file_change
from vllm_images.runtime.patching.model import DiffPart
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.patching.tree import Overlay, package_of, to_bytes
from vllm_images.workspace import Workspace


def new_patch(
    workspace: Workspace,
    name: str,
    source: str | Sequence[str],
    edited: Path | None = None,
    description: str | None = None,
    upstream: str | None = None,
    root: str | None = None,
    *,
    reverse: bool = False,
    against: str | None = None,
    python_only: bool = False,
) -> Path:
    """Store diffs as a patch of the project, less their tests and docs, and return its folder."""
    folder = workspace.files.new_folder("patches", name)
    if root is not None and not re.fullmatch(ROOT, root := root.rstrip("/")):
        raise BadInput(f"--root takes a folder such as vllm or vllm/v1, or a dot, not {root!r}")
    inputs = [source] if isinstance(source, str) else list(source)
    if edited is None and _is_comparison(inputs):
        edited = Path(inputs.pop())
    if edited is None:
        given = [diff for typed in inputs for diff in read_diffs(typed)]
    else:
        diff, root = _compared(workspace, inputs[0], edited, root)
        given = [diff]

    diffs = [each for diff in given for each in parse_diff(diff.text, diff.path)]
    if root is None:
        require_rooted(diffs)
    selection = select(diffs, root, python_only)
    parts = series.reverse(selection.parts) if reverse else selection.parts
    if against:
        content, root = _applied(workspace, parts, against), None
    elif (parts := series.squash(parts)) != selection.parts:
        content, root = series.diff_text(parts), None
    else:
        content = selection.text
    if not content:
        raise BadInput("these diffs cancel each other out, so there is no patch to store")

    lacks = ", ".join(selection.compiled)
    subject = re.search(r"(?m)^Subject: (?:\[PATCH[^]]*\] *)?(.+?)\s*$", given[0].text)
    titled = subject and f"{'Reverts: ' * reverse}{subject[1]}"
    values = {
        "description": description or titled or usual_description(p["file"] for p in parts),
        "upstream": upstream or next((each.link for each in given if each.link), None),
        "partial": lacks and f"it lacks the changes to {lacks}, which need a source build",
        "diff": "fix.diff",
        "root": root != "." and root,
    }
    files = {"fix.diff": content.encode(), "patch.yaml": new_manifest(workspace.files, values)}
    changed = workspace.with_pending({folder / file: new for file, new in files.items()})
    changed.catalog.patch(name)
    atomic.write_all(changed.files.pending, workspace.files.root)
    for note in selection.notes:
        workspace.reporter.note(note)
    if lacks:
        workspace.reporter.warn(
            f"left the changes to {lacks} out of the patch, as they need a source build; check "
            "that the Python part works without them"
        )
    return folder


def _is_comparison(inputs: list[str]) -> bool:
    def is_diff(typed: str) -> bool:
        return typed == "-" or is_url(typed) or (os.path.isfile(typed) and typed[-4:] != ".whl")

    return len(inputs) == 2 and not any(map(is_diff, inputs))


def _compared(
    workspace: Workspace, original: str, edited: Path, root: str | None
) -> tuple[GivenDiff, str | None]:
    """Return the diff, and the folder that its paths start in."""
    is_packed = os.path.isfile(original) or os.path.isfile(f"{original}/oci-layout")
    # A mistyped directory must not be taken for an image's name, so that needs its tag.
    if is_packed or (re.search("[=<>:]", original) and not os.path.isdir(original)):
        files = comparing.package_files(edited, root)
        tree = open_packages(workspace, original, map(package_of, files))
        diff, root = comparing.source_diff(tree, files), "."
    else:
        diff = comparing.directories_diff(Path(original), edited)
    if not diff:
        raise BadInput(
            f"{original} and {edited} have the same files, so there is no patch to store"
        )
    return GivenDiff(edited, text.decode(to_bytes(diff), edited)), root


def _applied(workspace: Workspace, parts: Sequence[DiffPart], against: str) -> str:
    """Return the one diff that the parts make when each is applied to a source in turn."""
    tree = open_packages(workspace, against, (package_of(part["file"]) for part in parts))
    patched = Overlay(tree)
    for part in parts:
        try:
            patched.changes.update(file_change(part, patched))
        except Drift as drift:
            raise BadInput(f"a diff does not apply to {against}: {drift}") from None
    sides = ((path, tree.read(path), new) for path, new in sorted(patched.changes.items()))
    return "".join(file_diff(path, old, new, True) for path, old, new in sides if old != new)
