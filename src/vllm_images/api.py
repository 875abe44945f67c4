"""The public API is a project, with each operation as a method."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_images import atomic
from vllm_images.catalog.project import ProjectFiles
from vllm_images.progress import SILENT, Reporter
from vllm_images.workspace import Workspace

if TYPE_CHECKING:
    from vllm_images.operations import (
        build,
        bump,
        capture_patch,
        check,
        compare,
        deployment,
        download,
        edit_patch,
        inspect,
        lock,
        matrix,
        new_patch,
        promote,
        prune_patch,
        pull,
        rebase_patch,
        render,
        run_command,
        save_patch,
        verify,
    )


class Project(Workspace):
    """A project reads each of its files once, so open it again after changing one."""

    if TYPE_CHECKING:
        build = build.build
        bump = bump.bump
        capture_patch = capture_patch.capture_patch
        check = check.check
        compare = compare.compare
        deployment = deployment.deployment
        download = download.download
        edit_patch = edit_patch.edit_patch
        inspect = inspect.inspect
        lock = lock.lock
        matrix = matrix.matrix
        new_patch = new_patch.new_patch
        promote = promote.promote
        prune_patch = prune_patch.prune_patch
        pull = pull.pull
        rebase_patch = rebase_patch.rebase_patch
        render = render.render
        run_command = run_command.run_command
        save_patch = save_patch.save_patch
        verify = verify.verify
    else:

        def __getattr__(self, name):
            # Each is imported on first use, or `list` would wait for the registry client.
            module = f"vllm_images.operations.{name}"
            if not (name.isidentifier() and name[0] != "_" and importlib.util.find_spec(module)):
                raise AttributeError(f"a project has no {name}")
            operation = getattr(importlib.import_module(module), name)
            return functools.wraps(operation)(self._tidying()(functools.partial(operation, self)))

    @contextmanager
    def _tidying(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.reporter.finish()
            self.cache.trim()


def open_project(
    directory: str | Path | None = None, *, registry: str | None = None, reporter: Reporter = SILENT
) -> Project:
    """Open the project in a directory, else the nearest one above, else the built-in catalogue."""
    files = ProjectFiles.find(None if directory is None else Path(directory))
    if atomic.recover(files.root):
        reporter.say("note: an earlier command was killed as it wrote, so its changes are undone")
    return Project(files, registry, reporter)
