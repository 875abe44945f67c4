"""The public API is a project, with each operation as a method.

Each method imports its operation, or `list` would wait for the registry client.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, cast

from vllm_images import atomic
from vllm_images.catalog.project import ProjectFiles
from vllm_images.progress import SILENT, Reporter
from vllm_images.runtime import LOADING_SECONDS
from vllm_images.workspace import Workspace

if TYPE_CHECKING:
    from vllm_images.building.choosing import Choice
    from vllm_images.capture.script import Script
    from vllm_images.check.report import Report
    from vllm_images.deploy.formats import FormatName
    from vllm_images.deploy.service import RunOptions
    from vllm_images.measuring.workload import Workload
    from vllm_images.operations.build import Built
    from vllm_images.operations.capture_patch import CapturedPatch
    from vllm_images.operations.compare import Comparison
    from vllm_images.operations.diff import Diff
    from vllm_images.operations.download import Downloaded
    from vllm_images.operations.list_published import Published
    from vllm_images.operations.lock import Locked
    from vllm_images.operations.published import Inspection
    from vllm_images.operations.rebase_patch import Rebased
    from vllm_images.operations.render import Difference
    from vllm_images.operations.save_patch import Saved
    from vllm_images.operations.search import Match
    from vllm_images.operations.show import Shown
    from vllm_images.operations.verify import Verified
    from vllm_images.patchwork.bumping.summary import Bumped

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _operation(method: _Method) -> _Method:
    @functools.wraps(method)
    def tidying(project: Project, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(project, *arguments, **keywords)
        finally:
            project.reporter.finish()
            project.cache.trim()

    return cast(_Method, tidying)


class Project(Workspace):
    """A project reads each of its files once, so open it again after changing one."""

    @_operation
    def check(
        self,
        *targets: str,
        against: Sequence[str] = (),
        companions: Sequence[str] = (),
        patches: Sequence[str] = (),
    ) -> Report:
        """Judge the named targets, or all, against each source, or else against their own bases."""
        from vllm_images.operations.check import check

        return check(self, *targets, against=against, companions=companions, patches=patches)

    @_operation
    def build(
        self,
        target: str,
        *,
        base: str | None = None,
        platform: str | None = None,
        tag: str | None = None,
        push: bool = False,
        move: bool = True,
        output: str | Path | None = None,
        builder: Choice = "auto",
        network: str | None = None,
        skip_serve_check: bool = False,
        verify: bool = False,
    ) -> Built:
        """Resolve the base, judge the recipe on it, build the image, and publish it."""
        from vllm_images.operations.build import build

        return build(
            self,
            target,
            base=base,
            platform=platform,
            tag=tag,
            push=push,
            move=move,
            output=output,
            builder=builder,
            network=network,
            skip_serve_check=skip_serve_check,
            verify=verify,
        )

    @_operation
    def lock(
        self, *targets: str, update: bool = False, mirror: str | None = None, index: bool = True
    ) -> Locked:
        """Pin the bases of the named targets, or of all, and check the targets whose base moved."""
        from vllm_images.operations.lock import lock

        return lock(self, *targets, update=update, mirror=mirror, index=index)

    @_operation
    def render(self, *targets: str, write: bool = True) -> list[Difference]:
        """Write the named targets' build contexts, or all, and return how images/ differed."""
        from vllm_images.operations.render import render

        return render(self, *targets, write=write)

    @_operation
    def matrix(
        self, *, changed_since: str | None = None, form: Literal["github", "bake"] = "github"
    ) -> dict[str, Any]:
        """Return the JSON of a GitHub Actions matrix or of a bake file. It needs no network."""
        from vllm_images.operations.matrix import matrix

        return matrix(self, changed_since=changed_since, form=form)

    @_operation
    def pull(self, target: str, *, any_plan: bool = False) -> str:
        """Pull an image, or that of exactly this recipe, into the engine, and return its tag."""
        from vllm_images.operations.published import pull

        return pull(self, target, any_plan=any_plan)

    @_operation
    def promote(self, target: str, *, image: str | None = None) -> str:
        """Point the moving tag at a published image of the target, and return that tag."""
        from vllm_images.operations.published import promote

        return promote(self, target, image=image)

    @_operation
    def inspect(self, image: str, *, published: bool = False) -> Inspection:
        """Describe an image in the engine, a registry or a layout, or a target's moving tag."""
        from vllm_images.operations.published import inspect

        return inspect(self, image, published=published)

    @_operation
    def show(self, target: str, *, profile: str | None = None, published: bool = False) -> Shown:
        """Return a target's or an image's values, its command, and one rank's memory."""
        from vllm_images.operations.show import show

        return show(self, target, profile=profile, published=published)

    @_operation
    def list_published(self, repository: str | None = None) -> Published:
        """List each target's images in a repository, or in the project's. No layer is read."""
        from vllm_images.operations.list_published import list_published

        return list_published(self, repository)

    @_operation
    def search(
        self, word: str = "", *, chip: str | None = None, recipes: str | None = None
    ) -> list[Match]:
        """Return each command that vLLM's own recipes have for a model with this in its name."""
        from vllm_images.operations.search import search

        return search(self, word, chip=chip, recipes=recipes)

    @_operation
    def diff(self, a: str, b: str, *, published: bool = False) -> Diff:
        """Compare two images or targets. Of an image, only the last layers are read."""
        from vllm_images.operations.diff import diff

        return diff(self, a, b, published=published)

    @_operation
    def verify(
        self,
        target: str,
        *,
        serve: bool = False,
        timeout: int = LOADING_SECONDS,
        workload: Workload | None = None,
        **options: Unpack[RunOptions],
    ) -> Verified:
        """Ask the image itself whether it is sound, or serve it and measure that."""
        from vllm_images.operations.verify import verify

        return verify(self, target, serve=serve, timeout=timeout, workload=workload, **options)

    @_operation
    def compare(
        self,
        target: str,
        profiles: Sequence[str | None],
        *,
        serve: bool = True,
        timeout: int = LOADING_SECONDS,
        workload: Workload | None = None,
        runs: int = 3,
        **options: Unpack[RunOptions],
    ) -> Comparison:
        """Verify each profile, where None is the recipe itself. One that fails stops no other."""
        from vllm_images.operations.compare import compare

        return compare(
            self,
            target,
            profiles,
            serve=serve,
            timeout=timeout,
            workload=workload,
            runs=runs,
            **options,
        )

    @_operation
    def download(
        self,
        target: str,
        *,
        profile: str | None = None,
        model_cache: Path | None = None,
        arguments: Sequence[str] | None = None,
        env: Sequence[str] | None = None,
        mounts: Sequence[str] | None = None,
        dry_run: bool = False,
        trust: bool | Callable[[str], bool] = False,
    ) -> Downloaded:
        """Fetch what `run` with the same options would load."""
        from vllm_images.operations.download import download

        return download(
            self,
            target,
            profile=profile,
            model_cache=model_cache,
            arguments=arguments,
            env=env,
            mounts=mounts,
            dry_run=dry_run,
            trust=trust,
        )

    @_operation
    def run_command(
        self,
        target: str,
        *,
        rank: int | None = None,
        terminal: bool = False,
        name: str | None = None,
        detach: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[str]:
        """Return the command that starts the target, once its image and devices are here."""
        from vllm_images.operations.run import run_command

        return run_command(
            self, target, rank=rank, terminal=terminal, name=name, detach=detach, **options
        )

    @_operation
    def deployment(
        self,
        target: str,
        form: FormatName,
        *,
        rank: int | None = None,
        name: str | None = None,
        detach: bool = False,
        **options: Unpack[RunOptions],
    ) -> str:
        """Return a command, a Compose file, manifests or a batch script, with secrets by name."""
        from vllm_images.operations.run import deployment

        return deployment(self, target, form, rank=rank, name=name, detach=detach, **options)

    @_operation
    def new_patch(
        self,
        name: str,
        source: str | Sequence[str],
        edited: Path | None = None,
        description: str | None = None,
        upstream: str | None = None,
        root: str | None = None,
        *,
        reverse: bool = False,
        against: str | None = None,
    ) -> Path:
        """Store diffs as a patch of the project, and return its folder."""
        from vllm_images.operations.new_patch import new_patch

        return new_patch(
            self,
            name,
            source,
            edited,
            description,
            upstream,
            root,
            reverse=reverse,
            against=against,
        )

    @_operation
    def capture_patch(
        self,
        name: str,
        script: Script,
        base: str,
        *,
        description: str | None = None,
        upstream: str | None = None,
    ) -> CapturedPatch:
        """Run a script on a base, and store its changes to packages and the files that it drops."""
        from vllm_images.operations.capture_patch import capture_patch

        return capture_patch(self, name, script, base, description=description, upstream=upstream)

    @_operation
    def edit_patch(
        self,
        name: str,
        *,
        against: str | None = None,
        companions: Sequence[str] = (),
        target: str | None = None,
        directory: Path | None = None,
        packages: Sequence[str] = (),
        files: Sequence[str] = (),
    ) -> Path:
        """Write a work tree in which `git diff` shows the patch, and return its folder."""
        from vllm_images.operations.edit_patch import edit_patch

        return edit_patch(
            self,
            name,
            against=against,
            companions=companions,
            target=target,
            directory=directory,
            packages=packages,
            files=files,
        )

    @_operation
    def save_patch(
        self,
        name: str,
        *,
        directory: Path | None = None,
        description: str | None = None,
        upstream: str | None = None,
        force: bool = False,
    ) -> Saved:
        """Replace the form that was edited, or add one, and keep all else that the patch says."""
        from vllm_images.operations.save_patch import save_patch

        return save_patch(
            self, name, directory=directory, description=description, upstream=upstream, force=force
        )

    @_operation
    def rebase_patch(
        self,
        name: str,
        *,
        onto: str,
        start: str | None = None,
        companions: Sequence[str] = (),
        start_companions: Sequence[str] = (),
        target: str | None = None,
        directory: Path | None = None,
    ) -> Rebased:
        """Add a form for the new base. On a conflict, write a work tree instead."""
        from vllm_images.operations.rebase_patch import rebase_patch

        return rebase_patch(
            self,
            name,
            onto=onto,
            start=start,
            companions=companions,
            start_companions=start_companions,
            target=target,
            directory=directory,
        )

    @_operation
    def prune_patch(self, name: str, *, keep: Sequence[str] = ()) -> list[str]:
        """Drop the forms that no target's base, and no source to keep, needs."""
        from vllm_images.operations.prune_patch import prune_patch

        return prune_patch(self, name, keep=keep)

    @_operation
    def bump(
        self,
        *targets: str,
        to: str | None = None,
        start: str | None = None,
        only: bool = False,
        dry_run: bool = False,
        drop: Sequence[str] = (),
    ) -> Bumped:
        """Move targets to a new base. Nothing is written unless every patch comes along."""
        from vllm_images.operations.bump import bump

        return bump(self, *targets, to=to, start=start, only=only, dry_run=dry_run, drop=drop)


def open_project(
    directory: str | Path | None = None, *, registry: str | None = None, reporter: Reporter = SILENT
) -> Project:
    """Open the project in a directory, else the nearest one above, else the built-in catalogue."""
    files = ProjectFiles.find(None if directory is None else Path(directory))
    if atomic.recover(files.root):
        reporter.say("note: an earlier command was killed as it wrote, so its changes are undone")
    return Project(files, registry, reporter)
