"""The public API is a project, with each operation as a method."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from vllm_images.operations.build import build
from vllm_images.operations.bump import bump
from vllm_images.operations.capture_patch import capture_patch
from vllm_images.operations.changes import inspect_changes
from vllm_images.operations.check import check
from vllm_images.operations.compare import compare
from vllm_images.operations.diff import diff
from vllm_images.operations.download import download
from vllm_images.operations.edit_patch import edit_patch
from vllm_images.operations.list_published import list_published
from vllm_images.operations.lock import lock
from vllm_images.operations.matrix import matrix
from vllm_images.operations.new_patch import new_patch
from vllm_images.operations.prune_patch import prune_patch
from vllm_images.operations.published import inspect, promote, pull
from vllm_images.operations.rebase_patch import rebase_patch
from vllm_images.operations.render import render
from vllm_images.operations.run import deployment, run_command
from vllm_images.operations.save_patch import save_patch
from vllm_images.operations.search import search
from vllm_images.operations.show import show
from vllm_images.operations.start import start
from vllm_images.operations.verify import verify
from vllm_images.progress import SILENT, Reporter
from vllm_images.workspace import Workspace

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    operation: Callable[Concatenate[Workspace, P], T],
) -> Callable[Concatenate["Project", P], T]:
    def method(project: "Project", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return project._workspace.perform(operation, *arguments, **keywords)

    functools.update_wrapper(method, operation)
    return method


class Project:
    """A project reads each of its files once, so open it again after changing one."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @property
    def targets(self) -> list[str]:
        return self._workspace.targets

    @property
    def reporter(self) -> Reporter:
        return self._workspace.reporter

    plan = _method(Workspace.plan)
    plans = _method(Workspace.plans)
    build = _method(build)
    bump = _method(bump)
    capture_patch = _method(capture_patch)
    check = _method(check)
    compare = _method(compare)
    deployment = _method(deployment)
    diff = _method(diff)
    download = _method(download)
    edit_patch = _method(edit_patch)
    inspect = _method(inspect)
    inspect_changes = _method(inspect_changes)
    list_published = _method(list_published)
    lock = _method(lock)
    matrix = _method(matrix)
    new_patch = _method(new_patch)
    promote = _method(promote)
    prune_patch = _method(prune_patch)
    pull = _method(pull)
    rebase_patch = _method(rebase_patch)
    render = _method(render)
    run_command = _method(run_command)
    save_patch = _method(save_patch)
    search = _method(search)
    show = _method(show)
    start = _method(start)
    verify = _method(verify)


def open_project(
    directory: str | Path | None = None, *, registry: str | None = None, reporter: Reporter = SILENT
) -> Project:
    """Open the project in a directory, else the nearest one above, else the built-in catalogue."""
    return Project(
        Workspace.open(None if directory is None else Path(directory), registry, reporter)
    )
