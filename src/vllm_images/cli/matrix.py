"""`matrix`."""

from __future__ import annotations

import enum
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from vllm_images.catalog.project import PACKAGE, ProjectFiles
from vllm_images.catalog.settings import load_settings
from vllm_images.cli.options import Registry
from vllm_images.cli.output import print_json
from vllm_images.cli.render import sync
from vllm_images.cli.workspace import Workspace
from vllm_images.deploy import matrix as formats
from vllm_images.errors import BadInput
from vllm_images.plan.model import Plan
from vllm_images.progress import say

_RUNTIME_IN_CHECKOUT = "src/vllm_images/runtime"


class Format(enum.StrEnum):
    GITHUB = "github"
    BAKE = "bake"


def matrix(
    context: typer.Context,
    changed_since: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Only targets whose image differs from that commit's."),
    ] = None,
    form: Annotated[
        Format, typer.Option("--format", help="bake also renders images/.")
    ] = Format.GITHUB,
    registry: Registry = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Print the CI matrix as JSON. It needs no network."""
    workspace: Workspace = context.obj
    plans, repository = workspace.plans(None), workspace.repository(registry)
    if changed_since is not None:
        plans = _changed(workspace.project, plans, changed_since)
    if form is Format.BAKE:
        sync(workspace.project.own("images"), plans)  # the tags would lie about a stale context
        return print_json(formats.bake(plans, repository, workspace.project.root))
    if len(plans) > formats.GITHUB_MAX_JOBS:
        say(f"warning: GitHub runs at most {formats.GITHUB_MAX_JOBS} jobs from one matrix")
    return print(json.dumps(formats.github(plans, repository)))


def _changed(project: ProjectFiles, plans: list[Plan], ref: str) -> list[Plan]:
    with tempfile.TemporaryDirectory() as scratch:
        then = _checkout(project.root, ref, Path(scratch))
        if not (then / "recipes").is_dir():
            return plans
        # Where the project is vllm-images itself, its templates and runtime have a past too.
        is_toolchain = (then / _RUNTIME_IN_CHECKOUT).is_dir()
        earlier = Workspace(
            then, then / _RUNTIME_IN_CHECKOUT if is_toolchain else PACKAGE / "runtime"
        )
        earlier.project = ProjectFiles(then, then if is_toolchain else project.builtin)
        try:
            renamed = load_settings(earlier.project) != load_settings(project)
        except BadInput:
            renamed = True
        return [plan for plan in plans if renamed or _differs(plan, earlier)]


def _differs(plan: Plan, earlier: Workspace) -> bool:
    try:
        old = earlier.plan(plan.name)
    except BadInput:  # new, or broken then
        return True
    return (old.hash, old.base_digest) != (plan.hash, plan.base_digest)


def _checkout(root: Path, ref: str, scratch: Path) -> Path:
    """The project as it was, by way of an index of our own, so that the user's is untouched."""

    def git(*arguments: str) -> str:
        env = os.environ | {"GIT_INDEX_FILE": str(scratch / "index")}
        done = subprocess.run(
            ["git", "-C", str(root), *arguments],
            env=env,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            cause = done.stderr.strip().removeprefix("fatal: ")
            raise BadInput(f"--changed-since {ref}: {cause} (a shallow clone may lack that commit)")
        return done.stdout.removesuffix("\n")

    git("read-tree", git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{tree}}"))
    git("checkout-index", "--all", f"--prefix={scratch}/tree/")
    return scratch / "tree" / git("rev-parse", "--show-prefix")
