"""List what CI should build."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Literal

from vllm_images.catalog.project import ProjectFiles
from vllm_images.deploy import matrix as formats
from vllm_images.errors import BadInput
from vllm_images.operations.render import sync
from vllm_images.plan.model import Plan
from vllm_images.workspace import Workspace

_RUNTIME_IN_CHECKOUT = "src/vllm_images/runtime"


def matrix(
    workspace: Workspace,
    *,
    changed_since: str | None = None,
    form: Literal["github", "bake"] = "github",
) -> dict[str, Any]:
    """Return the JSON of a GitHub Actions matrix or of a bake file. It needs no network."""
    if form not in ("github", "bake"):
        raise BadInput(f"there is no format {form!r}; choose one of github, bake")
    plans = workspace.plans()
    if changed_since is not None:
        plans = _changed(workspace, plans, changed_since)
    if form == "bake":
        sync(workspace.files.own("images"), plans)  # the tags would lie about a stale context
        stamp = workspace.stamp(workspace.registry)
        return formats.bake(plans, workspace.repository, workspace.files.root, stamp)
    if len(plans) > (most := formats.GITHUB_MAX_JOBS):
        workspace.reporter.warn(f"GitHub runs at most {most} jobs from one matrix")
    return formats.github(plans, workspace.repository)


def _changed(workspace: Workspace, plans: list[Plan], ref: str) -> list[Plan]:
    with tempfile.TemporaryDirectory() as scratch:
        then = _checkout(workspace.files.root, ref, Path(scratch))
        if not (then / "recipes").is_dir():
            return plans
        # Where the project is vllm-images itself, its templates and runtime have a past too.
        runtime = then / _RUNTIME_IN_CHECKOUT
        earlier = Workspace(
            ProjectFiles(then, then, runtime) if runtime.is_dir() else ProjectFiles(then)
        )
        try:
            renamed = earlier.settings != workspace.settings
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
    """Check the project out as it was, with an index of our own that spares the user's."""

    def git(*arguments: str) -> str:
        env = os.environ | {"GIT_INDEX_FILE": str(scratch / "index")}
        command = ["git", "-C", str(root), *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = done.stderr.strip().removeprefix("fatal: ")
            raise BadInput(
                f"--changed-since {ref}: git cannot read that commit ({cause}); check its name, "
                "or in a shallow clone, fetch it"
            )
        return done.stdout.removesuffix("\n")

    git("read-tree", git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{tree}}"))
    git("checkout-index", "--all", f"--prefix={scratch}/tree/")
    return scratch / "tree" / git("rev-parse", "--show-prefix")
